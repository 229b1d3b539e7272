"""`airflow-ddl erase`."""

import pytest

from airflow_ddl_provider.cli.erasure import keys_in

KEYS = [("eu", "1"), ("us, east", "2")]


@pytest.mark.parametrize(
    "content",
    [
        'eu,1\n"us, east",2',
        '# asked for on Monday\r\n\r\n eu, 1 \r\n"us, east",2\r\n,\r\n',
        "ID;Name;Region\n1;Ann;eu\n2;Bob;us, east\n",
        "eu\t1\rus, east\t2\r",
    ],
)
def test_a_file_of_keys_is_read_as_people_save_it(content):
    assert keys_in(content, ["region", "id"]) == KEYS


def test_no_key_is_taken_for_a_comment_or_cut_short():
    assert keys_in("#1001\n# note\nSmith, Ann\n", ["id"]) == [("#1001",), ("Smith", "Ann")]
    assert keys_in("id,name\n1\n", ["id"]) == [()]


def test_it_asks_first_and_says_which_keys_match_nothing(cli, shop, tmp_path):
    shop.sql("CREATE TABLE t (region text, id int, PRIMARY KEY (region, id))")
    shop.change("INSERT INTO t VALUES ('eu', 1), ('us, east', 2), ('eu', 3), ('eu', 4)")
    shop.sql("DELETE FROM t")
    (path := tmp_path / "keys.csv").write_text("Region,ID\r\neu,1\r\neu,9\r\n", "utf-16")
    command = ("erase", shop.name, "main.t", '"us, east",2', "--keys-file", path)
    asked = cli(*command)
    assert asked.code == 3 and "3 keys (region, id)" in asked.err and len(shop.target.rows("t")) == 4
    done = cli(*command, "--yes")
    assert done.code == 1 and "Rows removed: 2." in done.out and "No row has the key eu, 9" in done.out
    path.write_text("eu,3\n", "utf-8-sig")
    done = cli("erase", shop.name, "main.t", "--keys-file", path, "--yes", "--json")
    assert (done.code, done.data["removed"], done.data["unmatched"]) == (0, 1, [])
    for arguments, words in [((), "No key"), (("eu",), "Key number 1"), (("--keys-file", tmp_path), "cannot be read")]:
        refused = cli("erase", shop.name, "main.t", *arguments, "--yes")
        assert refused.code == 3 and words in refused.err
    assert shop.target.rows("t") == [("eu", 4)]
