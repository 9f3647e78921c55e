"""The heap's peak equals valgrind's, to the byte, on programs that we did not write."""

import json
import re

import pytest
from harness import call

SQL = """create table t(a, b);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000)
insert into t select i, printf('%0100d', i * 7919 % 10007) from n;
create index by_b on t(b); select count(distinct b) from t;"""
COMMANDS = {
    "sqlite3": ["sqlite3", ":memory:", SQL],
    "jq": ["jq", "-c", "group_by(.group) | map(length) | add", "input.json"],
    "xz": ["xz", "-T1", "-3", "--keep", "--force", "input.json"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_heap_peak_equals_dhat(name, record, tmp_path):
    rows = [{"group": n % 97, "text": "x" * (n % 50)} for n in range(5000)]
    (tmp_path / "input.json").write_text(json.dumps(rows))
    dhat = call(["valgrind", "--tool=dhat", *COMMANDS[name]], cwd=tmp_path)
    expected = re.search(r"At t-gmax: ([\d,]+) bytes", dhat.stderr)[1]
    run = record(*COMMANDS[name])
    assert run.result.stdout == dhat.stdout
    assert run.account("cpu", "heap")["peak_bytes"] == int(expected.replace(",", ""))
