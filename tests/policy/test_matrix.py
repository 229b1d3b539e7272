"""Every kind of change, under every value of its policy field and of `mode`. Each case has a table of its own."""

from dataclasses import dataclass, field

import pytest

from airflow_ddl_provider import Policy, TableOptions

ROWS = [(1, 10, "7", "1.5"), (2, 20, "8", "2.5")]
THIRD = (3, 30, "9", "3.5")
COLUMNS = {"id": "int!", "a": "int!", "s": "text", "n": "decimal(5,1)"}
HUGE = 2**40


@dataclass
class Case:
    sql: str
    policy: dict
    events: set
    """The kind and code of each change."""
    columns: dict = field(default_factory=dict)
    """How the target's columns differ from COLUMNS in the end. None: gone. A final ! means NOT NULL."""
    rows: list = field(default_factory=lambda: [*ROWS, THIRD])
    third: str = "3, 30, '9', 3.5"
    held: str | None = None
    """The state in which the policy leaves it under every mode, until it is reloaded."""
    blocked: str | None = None
    """The state that it ends in once the mode has let it go on."""
    weighty: bool = True
    renamed: bool = False


ADD = "ALTER TABLE {t} ADD c int DEFAULT 5", {("add_column", 9523)}
DROP = "ALTER TABLE {t} DROP a", {("drop_column", 9525)}
RENAME = "ALTER TABLE {t} RENAME s TO z", {("rename_column", 9524)}
WIDEN = "ALTER TABLE {t} ALTER a TYPE bigint", {("change_type", 9524)}
RESCALE = "ALTER TABLE {t} ALTER n TYPE numeric(6,2)", {("change_type", 9524)}
RETYPE = "ALTER TABLE {t} ALTER s TYPE int USING s::int", {("change_type", 9524)}
LOOSEN = "ALTER TABLE {t} ALTER a DROP NOT NULL", {("change_nullability", 9524)}
TIGHTEN = "ALTER TABLE {t} ALTER s SET NOT NULL", {("change_nullability", 9524)}
REKEY = "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey, ADD PRIMARY KEY (id, a)", {("change_key", None)}
MOVE = "ALTER TABLE {t} RENAME TO {t}_new", {("rename_table", None)}
RECREATE = (
    "ALTER TABLE {t} RENAME TO old; CREATE TABLE {t} (LIKE old INCLUDING ALL); DROP TABLE old",
    {("recreate_table", None)},
)
COMMENT = "COMMENT ON COLUMN {t}.s IS 'hello'", {("change_comment", None)}
UNIQUE = "ALTER TABLE {t} ADD UNIQUE (s)", {("change_constraints", None)}


def case(change, policy, **expected):
    return Case(change[0], policy, change[1], **expected)


LOOSE = {"a": "int"}
CASES = {
    "add_perform": case(ADD, {"add": "perform"}, columns={"c": "int"}, rows=[(*row, 5) for row in [*ROWS, THIRD]]),
    "add_ignore": case(ADD, {"add": "ignore"}),
    "drop_ignore": case(
        DROP, {"drop": "ignore"}, columns=LOOSE, third="3, '9', 3.5", rows=[*ROWS, (3, None, "9", "3.5")]
    ),
    "drop_perform": case(
        DROP,
        {"drop": "perform"},
        columns={"a": None},
        third="3, '9', 3.5",
        rows=[(id_, s, n) for id_, _, s, n in [*ROWS, THIRD]],
    ),
    "rename_perform": case(
        RENAME,
        {"rename": "perform"},
        columns={"s": None, "z": "text"},
        rows=[(id_, a, n, s) for id_, a, s, n in [*ROWS, THIRD]],
    ),
    "rename_ignore": case(RENAME, {"rename": "ignore"}),
    "widen_perform": case(
        WIDEN,
        {"modify": "perform", "incompatible": "error"},
        columns={"a": "long!"},
        third=f"3, {HUGE}, '9', 3.5",
        rows=[*ROWS, (3, HUGE, "9", "3.5")],
    ),
    "widen_ignore": case(WIDEN, {"modify": "ignore"}),
    "loosen_perform": case(LOOSEN, {"modify": "perform"}, columns=LOOSE),
    "loosen_ignore": case(LOOSEN, {"modify": "ignore"}),
    "tighten_perform": case(TIGHTEN, {"modify": "perform"}, columns={"s": "text!"}),
    "tighten_ignore": case(TIGHTEN, {"modify": "ignore"}),
    "unfit_error": case(RESCALE, {"modify": "ignore"}, third="3, 30, '9', 3.57", rows=ROWS, blocked="error"),
    "unfit_null": case(
        RESCALE,
        {"modify": "ignore", "unfit": "null"},
        columns=LOOSE,
        third="3, 30, '9', 3.57",
        rows=[*ROWS, (3, 30, "9", None)],
    ),
    "unfit_truncate": case(RESCALE, {"modify": "ignore", "unfit": "truncate"}, columns=LOOSE, third="3, 30, '9', 3.57"),
    "move_perform": case(MOVE, {"rename": "perform"}, renamed=True),
    "move_ignore": case(MOVE, {"rename": "ignore"}),
    "recreate": case(RECREATE, {}, rows=[THIRD]),
    "too_large": case(WIDEN, {"auto_reload_max_rows": 2}, columns={"a": "long!"}, blocked="refresh_required"),
    "small_enough": case(WIDEN, {"auto_reload_max_rows": 3}, columns={"a": "long!"}),
    "comment": case(COMMENT, {}, weighty=False),
    "constrained": case(UNIQUE, {}, weighty=False),
}
for value, held in {"reload": None, "suspend": "refresh_required", "error": "error"}.items():
    CASES[f"rekey_{value}"] = case(REKEY, {"incompatible": value}, held=held)
    CASES[f"retype_{value}"] = case(
        RETYPE,
        {"incompatible": value},
        held=held,
        columns={"s": "int"},
        rows=[(id_, a, int(s), n) for id_, a, s, n in [*ROWS, THIRD]],
    )

WAITING = {"on_demand": "awaiting_approval", "off": "refresh_required", "stop": "suspended"}
TYPES = {"integer": "int", "bigint": "long", "string": "text", "numeric(5,1)": "decimal(5,1)"}


def source_name(name):
    return f"public.{name}_new" if name.startswith("move") else f"public.{name}"


def copy_of(world, table, order):
    found = world.target.columns(table)
    types = {c.name: TYPES.get(c.type, c.type.replace(" ", "")) + ("" if c.nullable else "!") for c in found.values()}
    return types, world.target.rows(table, *(name for name in order if name in found))


def expected_state(case, mode):
    if mode == "stop":
        return "suspended"
    return case.held or (case.weighty and WAITING.get(mode)) or case.blocked or "active"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["automatic", "on_demand", "off", "stop"])
def test_every_change_under_every_policy(world, mode):
    for name in [*CASES, "dropped"]:
        world.sql(f"CREATE TABLE {name} (id int PRIMARY KEY, a int NOT NULL, s text, n numeric(5,1))")
        world.sql(f"INSERT INTO {name} VALUES (1, 10, '7', 1.5), (2, 20, '8', 2.5)")
    overrides = {f"public.{name}": TableOptions(policy=Policy(**case.policy)) for name, case in CASES.items()}
    world.subscribe(policy=Policy(mode=mode), overrides=overrides)
    world.sync()
    loaded = len(world.hook.events())
    for name, case in CASES.items():
        world.sql(case.sql.format(t=name))
        world.sql(f"INSERT INTO {source_name(name)} VALUES ({case.third})")
    world.sql("DROP TABLE dropped; CREATE TABLE created AS SELECT 1 AS id")

    world.sync()

    states = {source_name(name): expected_state(case, mode) for name, case in CASES.items()}
    assert world.states() == states | {
        "public.dropped": "dropped",
        "public.created": "suspended" if mode == "stop" else "active",
    }
    for name, case in CASES.items():
        if states[source_name(name)] != "active":
            untouched = COLUMNS | (LOOSE if "unfit" in case.policy else {})
            assert copy_of(world, name, COLUMNS) == (untouched, ROWS), name

    let_go(world, mode)

    states = {source_name(name): "error" if name == "unfit_error" else "active" for name in CASES}
    assert world.states() == states | {"public.dropped": "dropped", "public.created": "active"}
    assert world.target.rows("dropped") == ROWS
    assert world.target.rows("created") == [(1,)]
    told = world.hook.events()[loaded:]
    for name, case in CASES.items():
        columns = {column: type_ for column, type_ in (COLUMNS | case.columns).items() if type_}
        assert copy_of(world, f"{name}_new" if case.renamed else name, columns) == (columns, case.rows), name
        own = [(event.kind, event.code) for event in told if event.table == source_name(name)]
        assert [own.count(event) for event in case.events] == [1], name
        assert (("unfit", None) in own) == ("unfit" in case.policy), name
        assert (("stopped", 9526) in own) == (mode == "stop" and case.weighty and not case.held), name


def let_go(world, mode):
    """Do what each table's state asks of a person."""

    def tables(*states):
        return [table for table, state in world.states().items() if state in states]

    if mode == "stop":
        world.hook.resume("*")
        world.sync()
    if mode == "on_demand":
        world.hook.approve("*")
        world.sync()
    if mode != "off":
        left = {source_name(name): case.held or case.blocked or "active" for name, case in CASES.items()}
        assert left.items() <= world.states().items()
    world.hook.reload(tables("refresh_required", "error"))
    if mode == "on_demand":
        # A reload lifts `incompatible`, and not the need for approval.
        world.hook.approve("*")
    world.sync()
