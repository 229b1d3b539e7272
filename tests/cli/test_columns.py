from airflow_ddl_provider import Policy


def test_columns_are_shown_admitted_and_rejected(cli, shop):
    shop.subscribe(policy=Policy(add="review"))
    shop.change("ALTER TABLE users ADD age INTEGER DEFAULT 7", "ALTER TABLE users ADD ssn TEXT")
    assert "Columns age, ssn wait for review" in cli("plan", shop.name).out
    assert cli("plan", shop.name, "--json").data[0]["waiting_columns"] == ["age", "ssn"]
    age, ssn = cli("status", shop.name, "--json").data[1]["held_columns"]
    answer = (shop.name, "main.users", "--columns")
    for refused, words in [
        (("approve", shop.name, "main.users", "--yes"), "add --columns"),
        (("approve", *answer, "age"), "add --yes"),
        (("approve", *answer, "age", "--digest", ssn["digest"]), "is not the digest"),
        (("reject", *answer, "fax"), "No column fax"),
    ]:
        outcome = cli(*refused)
        assert outcome.code and words in " ".join(outcome.err.split())
    assert "column age is admitted" in cli("approve", *answer, "age", "--digest", age["digest"]).out
    assert cli("reject", *answer, "ssn").code == 0
    outcome = cli("sync", shop.name)
    assert outcome.code == 0 and "Rejected: ssn." in outcome.out
    assert shop.target.rows("users") == [(1, "555", 7)]
