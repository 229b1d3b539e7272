"""A column whose name suggests a secret gets one warning when it is first copied in the clear."""

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.engine import secret_names
from airflow_ddl_provider.model.secret_names import suggests_secret
from tests.support.hashes import use_key


def test_names_of_secrets_are_told_from_their_look_alikes():
    secrets = "password PasswordHash user_pwd token token_secret accessToken refreshtoken client_secret SSN ssn4 apiKey"
    others = "secretary tokenizer token_id token_type max_tokens classname lessness key email passenger tax card_id"
    assert [name for name in f"{secrets} tax_id {others}".split() if suggests_secret(name)] == [
        *secrets.split(),
        "tax_id",
    ]


@pytest.mark.parametrize(("source_kind", "target_kind"), [("postgres", "sqlite")])
def test_each_such_column_is_warned_of_once_and_a_plan_shows_it_first(world, monkeypatch):
    def warned():
        events = [event for event in world.hook.events() if event.kind == "secret_in_clear"]
        assert all(event.severity == "warning" and "exclude_columns=" in event.message for event in events)
        return sorted(event.message.split()[1] for event in events)

    use_key(monkeypatch)
    world.sql("CREATE TABLE t (id int PRIMARY KEY, password text, ssn text, token text, password_changed_at date)")
    options = TableOptions(exclude_columns=["ssn"], hash_columns=["token"])
    world.subscribe(hash_key_conn_id="pepper", overrides={"public.t": options})
    [plan] = world.hook.plan()
    assert [note.split()[1] for note in plan.notes] == ["password"]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(secret_names, "warn", lambda *_: None)
        world.sync()
    world.sync()
    assert warned() == ["password"]
    world.change("ALTER TABLE t RENAME password TO old_password", "ALTER TABLE t ADD api_key text")
    assert world.loads()["public.t"] == 1
    world.hook.reload("public.t")
    assert warned() == ["api_key", "password"] and world.states() == {"public.t": "active"}
