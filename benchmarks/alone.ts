// Calls a host and a candidate in a loop, with nothing around them, and prints how many cases that makes in a second.
const [module, inputs, kind, key] = process.argv.slice(2) as [string, string, string, string];
const { default: project, fence, reference, model } = await import(module);
const histories: unknown[][] = await Bun.file(inputs).json();
const began = performance.now();
let cases = 0;
for (; performance.now() - began < 5000; cases++) {
  const messages = histories[cases % histories.length]!;
  // The host itself fails on a few inputs, which turncheck skips.
  try {
    const sent = await reference(messages);
    await (kind === "fence" ? fence(messages, model, { [key]: sent }) : project(messages, model));
  } catch {}
}
console.log(cases / ((performance.now() - began) / 1000));
process.exit(0);
