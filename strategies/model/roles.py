"""The neutral row roles, other than `user`, `assistant`, `developer` and `system`.

The values are part of the stored formats: they occur in signatures, finding ids, snapshots and the rows that
users' rules receive. They equal the role strings of the `messages` lane, so that lane maps each to itself.
"""

RESULT_ROLE = "toolResult"
NOTICE_ROLE = "custom"
SHELL_ROLE = "bashExecution"
PYTHON_ROLE = "pythonExecution"
MENTION_ROLE = "fileMention"
HOOK_ROLE = "hookMessage"
COMPACTION_SUMMARY_ROLE = "compactionSummary"
BRANCH_SUMMARY_ROLE = "branchSummary"
