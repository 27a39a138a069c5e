// Removes every call from the request, and keeps the results.
export default (pi) =>
  pi.on("before_provider_request", ({ payload }) => ({
    ...payload,
    input: payload.input.filter((item) => item.type !== "function_call"),
  }));
