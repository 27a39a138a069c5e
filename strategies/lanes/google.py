"""Gemini contents."""

from turncheck.strategies.lanes import base, files, injectors
from turncheck.strategies.lanes.base import TurnLane, parse_string
from turncheck.strategies.model.rows import Entry, Json, Part, Row


def _get_field(part: Entry, camel_case_key: str, snake_case_key: str) -> Json:
    """Return the field at `camel_case_key` or `snake_case_key`, because the REST API accepts both."""
    return part.get(camel_case_key) or part.get(snake_case_key)


def _parse_special_part(part: Entry, signature: str) -> Part:
    if link := _get_field(part, "fileData", "file_data"):
        return files.parse_file_url(parse_string(_get_field(link, "fileUri", "file_uri")))
    if code := _get_field(part, "executableCode", "executable_code"):
        arguments = base.normalize_arguments({"code": code.get("code")})
        return Part("call", arguments, parse_string(code.get("id")), "code", signature, subtype="code")
    if execution_result := _get_field(part, "codeExecutionResult", "code_execution_result"):
        failed = execution_result.get("outcome") == "OUTCOME_FAILED"
        return Part(
            "result",
            parse_string(execution_result.get("output")),
            parse_string(execution_result.get("id")),
            "code",
            signature,
            failed,
            subtype="code",
        )
    call = _get_field(part, "toolCall", "tool_call")
    if tool := call or _get_field(part, "toolResponse", "tool_response"):
        subtype = "file-search" if _get_field(tool, "toolType", "tool_type") == "FILE_SEARCH" else "web-search"
        text = (
            base.normalize_arguments(tool.get("args", {})) if call else base.collect_texts(tool.get("response"), "text")
        )
        return Part(
            "call" if call else "result", text, parse_string(tool.get("id")), subtype, signature, subtype=subtype
        )
    return base.build_opaque_part(part)


def _serialize_server_part(part: Part, id_field: Entry) -> Entry:
    if part.subtype == "code" and part.kind == "call":
        return {
            "executableCode": {
                **id_field,
                "language": "PYTHON",
                "code": base.parse_arguments(part.text).get("code", ""),
            }
        }
    if part.subtype == "code":
        outcome = "OUTCOME_FAILED" if part.error else "OUTCOME_OK"
        return {"codeExecutionResult": {**id_field, "outcome": outcome, "output": part.text}}
    tool = {**id_field, "toolType": "FILE_SEARCH" if part.subtype == "file-search" else "GOOGLE_SEARCH_WEB"}
    if part.kind == "call":
        return {"toolCall": {**tool, "args": base.parse_arguments(part.text)}}
    return {"toolResponse": {**tool, "response": {"result": [{"text": part.text}]}}}


def _parse_part(part: Entry) -> Part:
    signature = parse_string(_get_field(part, "thoughtSignature", "thought_signature"))
    if call := _get_field(part, "functionCall", "function_call"):
        arguments = base.normalize_arguments(call.get("args", {}))
        return Part("call", arguments, parse_string(call.get("id")), parse_string(call["name"]), signature)
    if function_response := _get_field(part, "functionResponse", "function_response"):
        response = function_response.get("response") or {}
        values = list(response.values())
        text = values[0] if len(values) == 1 and isinstance(values[0], str) else base.normalize_arguments(response)
        content = [Part("text", text), *map(_parse_part, function_response.get("parts") or ())]
        return base.build_result_part(
            content, function_response.get("id"), function_response["name"], "error" in response
        )
    if blob := _get_field(part, "inlineData", "inline_data"):
        media_type = parse_string(_get_field(blob, "mimeType", "mime_type")) or "image"
        return (
            Part("image", parse_string(blob["data"]))
            if media_type.startswith("image")
            else files.parse_inline_file(parse_string(blob["data"]), media_type)
        )
    if "text" not in part:
        return _parse_special_part(part, signature)
    if part.get("thought"):
        return Part("reasoning", parse_string(part["text"]), signature=signature)
    return Part("text", parse_string(part["text"]))


def _serialize_part(part: Part, flags: frozenset[str]) -> Entry:
    signature_field = {"thoughtSignature": part.signature} if part.signature else {}
    id_field = {} if "no-ids" in flags or not part.call_id else {"id": part.call_id}
    if part.is_server_side:
        return _serialize_server_part(part, id_field) | signature_field
    match part.kind:
        case "file" if part.subtype == "url":
            return {"fileData": {"mimeType": files.get_media_type(part), "fileUri": files.format_url(part)}}
        case "file":
            return {"inlineData": {"mimeType": files.get_media_type(part), "data": files.encode_base64(part)}}
        case "image":
            return {"inlineData": {"mimeType": "image/png", "data": part.text}}
        case "reasoning":
            return {"text": part.text, "thought": True, **signature_field}
        case "call":
            return {
                "functionCall": {**id_field, "name": part.name, "args": base.parse_arguments(part.text)},
                **signature_field,
            }
        case "result":
            function_response: Entry = {
                **id_field,
                "name": part.name,
                "response": {"error" if part.error else "output": part.text},
            }
            if part.images or part.files:
                function_response["parts"] = [
                    _serialize_part(content_part, flags)
                    for content_part in base.get_result_content(part._replace(text=""))
                ]
            return {"functionResponse": function_response}
    return {"text": part.text}


class Google(TurnLane):
    name = "google"
    history_key = "contents"
    api = "google-generative-ai"
    related_apis = ("google-vertex",)
    profile = "gemini"
    schema = "google"
    models = ("google/gemini-3.1-pro-preview", "google/gemini-2.5-pro")
    allows_missing_ids = True
    serialization_flags = ("no-ids",)
    unsupported_situations = TurnLane.unsupported_situations - {"unsigned-reasoning"}
    subtypes = frozenset({"code", "file-search", "web-search", "file", "url", "plain-text", "audio", "video"})
    injectors = (
        *injectors.COMMON_INJECTORS,
        *map(injectors.build_server_call_injector, ("code", "file-search")),
        *map(injectors.build_file_injector, ("", "url", "plain-text", "audio", "video")),
        injectors.build_result_file_injector(),
    )

    def _parse_entry(self, entry: Entry) -> Row:
        role = base.parse_role({"role": entry.get("role") or "user"}, ("user", "model", "function", "tool"))
        return Row("assistant" if role == "model" else "user", tuple(map(_parse_part, entry["parts"])))

    def serialize_row(self, row: Row) -> Entry:
        parts = [_serialize_part(part, row.flags) for part in row.parts]
        return {"role": "model" if row.role == "assistant" else "user", "parts": parts}
