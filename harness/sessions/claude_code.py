"""Parser for Claude Code transcripts: a tree of lines, in which one API message spans several lines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from turncheck.harness.sessions.stored_history import StoredHistory
from turncheck.oracles.providers.agents import CLAUDE_CODE
from turncheck.reports.text import format_count
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry, Json


@dataclass(eq=False)
class _Node:
    line: int
    uuid: str
    parent: str | None
    is_sidechain: bool
    #: Empty if the line is never sent to the model.
    role: str = ""
    blocks: list[Entry] = field(default_factory=list)
    message_id: Json = None
    model: str = ""
    #: The compaction metadata, if this line is a compaction boundary.
    compaction: Entry | None = None
    #: The lines of the API message that this line belongs to, or follows with no intervening prompt.
    turn: list["_Node"] = field(default_factory=list)

    def get_block_ids(self, kind: str, key: str) -> list[str]:
        return [str(block.get(key)) for block in self.blocks if block["type"] == kind]

    @property
    def result_call_ids(self) -> list[str]:
        return self.get_block_ids("tool_result", "tool_use_id")


def is_transcript_line(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    is_message = value.get("type") in ("user", "assistant") and isinstance(value.get("message"), dict)
    return (is_message and "content" in value["message"]) or ("parentUuid" in value and "isSidechain" in value)


def _extract_message(entry: Entry) -> tuple[str, Json]:
    """Return the role and content that `entry` adds to the conversation."""
    match entry.get("type"):
        case "user" | "assistant" if not entry.get("isApiErrorMessage") and not entry.get("isVirtual"):
            return entry["type"], entry["message"]["content"]
        case "system" if entry.get("subtype") == "local_command" and entry.get("content"):
            return "user", entry["content"]
        case "attachment" if entry["attachment"].get("type") == "queued_command" and entry["attachment"].get("prompt"):
            return "user", entry["attachment"]["prompt"]
    return "", []


def _parse_node(line: int, entry: Entry, previous: str | None) -> _Node:
    # The output of `--output-format stream-json` has no parent links, and is sequential.
    parent = entry.get("parentUuid", previous)
    is_sidechain = bool(entry.get("isSidechain") or entry.get("parent_tool_use_id"))
    node = _Node(line, str(entry.get("uuid") or f"line-{line}"), str(parent) if parent else None, is_sidechain)
    node.role, content = _extract_message(entry)
    node.blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not isinstance(node.blocks, list) or not all(isinstance(block["type"], str) for block in node.blocks):
        raise TypeError
    if node.role == "assistant":
        node.message_id, node.model = entry["message"].get("id"), str(entry["message"].get("model") or "")
    if entry.get("subtype") == "compact_boundary":
        node.parent, node.compaction = None, {**(entry.get("compactMetadata") or {})}
    return node


class _Tree:
    def __init__(self, records: Iterable[tuple[int, Json]], name: str) -> None:
        self.nodes: dict[str, _Node] = {}
        #: The result nodes for each call id.
        self._results: dict[str, list[_Node]] = {}
        #: The numbers of the lines that contain a message but have a non-message type.
        self.unrecognized_lines: list[int] = []
        latest: dict[str, str] = {}
        for line, entry in records:
            try:
                if isinstance(entry.get("message"), dict) and entry.get("type") not in ("user", "assistant"):
                    self.unrecognized_lines.append(line)
                if "uuid" not in entry and not _extract_message(entry)[0]:
                    continue
                thread = str(entry.get("parent_tool_use_id"))
                node = _parse_node(line, entry, latest.get(thread))
            except (KeyError, TypeError, AttributeError):
                raise TurncheckError(
                    f"{name}, line {line}, is not a valid entry of a Claude Code transcript",
                    "fix or remove that line in a copy of the file",
                ) from None
            latest[thread] = node.uuid
            # A resumed session writes duplicates of some lines.
            if node.uuid not in self.nodes:
                self._add_node(node, is_meta=bool(entry.get("isMeta")))

    def _add_node(self, node: _Node, *, is_meta: bool) -> None:
        turn = parent.turn if (parent := self.nodes.get(node.parent or "")) else []
        if node.role == "assistant":
            node.turn = turn if turn and node.message_id and turn[0].message_id == node.message_id else []
            node.turn.append(node)
        elif not node.role or node.result_call_ids or is_meta:
            node.turn = turn
        for call in node.result_call_ids:
            self._results.setdefault(call, []).append(node)
        self.nodes[node.uuid] = node

    def _iter_ancestors(self, node: _Node | None, parents: dict[str, str]) -> Iterator[_Node]:
        seen = set()
        while node and node not in seen:
            seen.add(node)
            yield node
            node = self.nodes.get(parents.get(node.uuid, node.parent or ""))

    def _get_preserved_uuids(self, compaction: Entry) -> tuple[str, list[str]]:
        """Return the anchor UUID of `compaction` and the UUIDs of the preserved lines, which follow the anchor."""
        match compaction:
            case {"preservedMessages": {"anchorUuid": str(anchor), "uuids": list(uuids)}}:
                return anchor, [uuid for uuid in map(str, uuids) if uuid in self.nodes]
            case {"preservedSegment": {"anchorUuid": str(anchor), "headUuid": str(head), "tailUuid": str(tail)}}:
                path = [node.uuid for node in self._iter_ancestors(self.nodes.get(tail), {})]
                return anchor, path[path.index(head) :: -1] if head in path else []
        return "", []

    def get_branch(self, leaf: _Node) -> list[_Node]:
        """Return the nodes from the root to `leaf`, reparenting preserved nodes, which have pre-compaction parents."""
        thread = [
            node for node in self.nodes.values() if node.line <= leaf.line and node.is_sidechain == leaf.is_sidechain
        ]
        compaction = next((node.compaction for node in reversed(thread) if node.compaction is not None), {})
        anchor, preserved = self._get_preserved_uuids(compaction)
        parents = {node.uuid: preserved[-1] for node in thread if preserved and node.parent == anchor}
        parents |= dict(zip(preserved, [anchor, *preserved], strict=False))
        return [
            *self._iter_ancestors(self.nodes[preserved[-1]] if preserved and leaf.uuid == anchor else leaf, parents)
        ][::-1]

    def _iter_complete_turns(self, branch: list[_Node], end: int) -> Iterator[_Node]:
        """Yield the messages of `branch`, with the missing calls and results of each turn up to line `end`.

        Each result of parallel calls is a child of its call's line, so one branch omits some calls and results.
        """
        resolved_call_ids = {call for node in branch for call in node.result_call_ids}
        visited: set[_Node] = set()
        for node in branch:
            if node.role == "user":
                yield node
            elif node.role and node not in visited:
                lines = [member for member in node.turn if member.line <= end]
                visited.update(lines)
                yield from lines
                for call in (
                    call
                    for member in lines
                    for call in member.get_block_ids("tool_use", "id")
                    if call not in resolved_call_ids
                ):
                    results = (member for member in self._results.get(call, ()) if lines[0].line < member.line <= end)
                    if result := next(results, None):
                        resolved_call_ids.update(result.result_call_ids)
                        yield result

    def build_history(self, leaf: _Node) -> StoredHistory:
        messages: list[tuple[int, Entry]] = []
        model, previous = "", None
        for node in self._iter_complete_turns(self.get_branch(leaf), leaf.line):
            if (
                not previous
                or previous.role != node.role
                or (node.role == "assistant" and previous.turn is not node.turn)
            ):
                messages.append((node.line, {"role": node.role, "content": []}))
            messages[-1][1]["content"] += node.blocks
            model, previous = model if node.model in ("", "<synthetic>") else node.model, node
        for _, message in messages:
            if message["role"] == "user":
                message["content"].sort(key=lambda block: block["type"] != "tool_result")
        return StoredHistory(CLAUDE_CODE, messages, model)

    def find_chain_ends(self) -> list[_Node]:
        """Return the last message of each subagent chain and of each segment that ends at a compaction."""
        ends: dict[_Node, _Node] = {}
        roots: dict[str, _Node] = {}
        for node in self.nodes.values():
            roots[node.uuid] = roots.get(node.parent or "", node)
            if node.role:
                ends[roots[node.uuid]] = node
        return [*ends.values()]


def read_transcript(
    records: Iterable[tuple[int, Json]], name: str, leaf: str | None, notes: list[str]
) -> Iterator[StoredHistory]:
    """Yield the history that ends at `leaf`. If `leaf` is None, yield the latest history and then all others."""
    tree = _Tree(records, name)
    if tree.unrecognized_lines:
        notes.append(
            f"{len(tree.unrecognized_lines)} of its messages, from line {tree.unrecognized_lines[0]} on, "
            f"are in entries of unknown type"
        )
    if not (message_nodes := [node for node in tree.nodes.values() if node.role]):
        return
    if leaf is not None and leaf not in tree.nodes:
        parents = {node.parent for node in tree.nodes.values()}
        leaves = [uuid for uuid in tree.nodes if uuid not in parents][-8:]
        raise TurncheckError(f"{name} has no entry {leaf!r}", f"its branches end at {', '.join(leaves)}")
    # In a subagent's file, every line is a sidechain line.
    main_nodes = [node for node in message_nodes if not node.is_sidechain] or message_nodes
    last = main_nodes[-1] if leaf is None else tree.nodes[leaf]
    branch = tree.get_branch(last)
    if branch[0].parent:
        notes.append(f"the parent of line {branch[0].line} is missing, so the history starts there")
    if leaf is None and len(main_nodes) < len(message_nodes):
        notes.append(
            f"subagents wrote {format_count(len(message_nodes) - len(main_nodes), 'line')}; --leaf picks "
            f"one of their chains"
        )
    yield tree.build_history(last)
    if leaf is None:
        yield from (tree.build_history(end) for end in tree.find_chain_ends() if end is not last)
