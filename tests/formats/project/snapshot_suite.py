def test_rewrite(turncheck, rows_snapshot):
    assert turncheck.emitted("plugin.py:keep_last_two", kind="rewrite", lane="chat") == rows_snapshot
