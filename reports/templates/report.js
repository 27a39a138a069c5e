for (const button of document.querySelectorAll("button.copy")) {
  button.addEventListener("click", async () => {
    const code = button.parentElement.querySelector("code");
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served without TLS, or in a frame, may not write to the clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
  });
}
