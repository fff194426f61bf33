"""SQL conditions that find blocked items by their reason. Each matches a partial index.

The indexes of the first three reasons go by `held_by` and `child_run_id`. Those are also all that a
web process of 0.1.0 writes, when it replays a letter during a deploy.
"""

_KNOWN_TO_0_1 = "('turn', 'limit', 'child_run')"

FOR_TURN = f"""state = 'blocked' AND held_by IS NULL AND child_run_id IS NULL
               AND coalesce(blocked_for, 'turn') IN {_KNOWN_TO_0_1}"""
FOR_LIMIT = "held_by IS NOT NULL"
FOR_LIMIT_OR_CHILD = "state = 'blocked' AND (held_by IS NOT NULL OR child_run_id IS NOT NULL)"
#: Covers any further member of `BlockReason`. Add `AND blocked_for = ...` to find one of them.
FOR_OTHER_REASON = f"state = 'blocked' AND blocked_for NOT IN {_KNOWN_TO_0_1}"
