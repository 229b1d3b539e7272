"""The page in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from airflow_ddl_provider import Policy, TableOptions
from tests.page.helpers import actors, button, deploy, lease, log_in, names, notice, row
from tests.support.airflow_server import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("page")]

MARKUP = "<img src=x onerror=alert(1)>"


def test_someone_logs_in_reloads_one_table_and_approves_the_plan_of_another(airflow, tab, open_world, shop):
    world = open_world(target="iceberg")
    world.sql("CREATE TABLE stock (id INTEGER PRIMARY KEY); CREATE TABLE payments (id INTEGER PRIMARY KEY)")
    world.sql("INSERT INTO stock VALUES (1); INSERT INTO payments VALUES (1)")
    asks_first = TableOptions(policy=Policy(mode="on_demand"))
    world.subscribe(policy=Policy(mode="off"), overrides={"main.payments": asks_first})
    world.sync()
    world.sql("ALTER TABLE stock ADD shelf TEXT DEFAULT 'A'; ALTER TABLE payments ADD method TEXT DEFAULT 'card'")
    world.sync()
    deploy(airflow, world)

    tab.goto(f"{airflow.url}/")
    tab.locator("[name=username]").fill("admin")
    tab.locator("[name=password]").fill(airflow.passwords["admin"])
    tab.locator("[type=submit]").click()
    tab.get_by_role("link", name="Replication").click()
    page = tab.frame_locator("iframe")
    expect(row(page, "main.stock")).to_contain_text("refresh_required")
    button(page, "Reload main.stock").click()
    expect(row(page, "main.stock").locator(".state")).to_have_text("active")
    expect(notice(page)).to_contain_text("Reloaded main.stock.")
    [run] = airflow.runs(f"{world.name}_reload")
    assert run.call("GET")["triggering_user_name"] == "admin"
    assert actors(world, "reload") == [("main.stock", "admin")]

    page.get_by_role("link", name="Open the run").click()
    expect(tab).to_have_url(re.compile(f"/flow/dags/{world.name}_reload/runs/page__"))
    expect(tab.get_by_text("plan_load").first).to_be_visible()

    # On a DAG's tab there is only its own subscription.
    tab.goto(f"{airflow.url}/dags/{world.name}_sync")
    tab.locator("a[href$=dag-replication]").click()
    expect(names(page)).to_have_text(["main.payments", "main.stock"])
    page.get_by_role("link", name="main.payments").click()
    method = page.get_by_role("row").filter(has_text="method").get_by_role("cell")
    expect(method).to_have_text(["method", "text", "-", "", "added"])
    button(page, "Approve main.payments").click()
    expect(page.get_by_role("dialog")).to_contain_text('ADD COLUMN "method" string')
    button(page, "Approve").click()
    page.get_by_role("main").get_by_role("button", name="Run a cycle now").click()
    expect(notice(page)).to_contain_text(f"The cycle of {world.name} has finished.")
    expect(method).to_have_text(["method", "text", "method", "string", ""])
    assert actors(world, "approve") == [("main.payments", "admin")]
    world.assert_equal()

    button(page, "Verify main.payments").click()
    expect(notice(page)).to_contain_text("main.payments: Its one row equals the source's.")
    expect(page.get_by_role("listitem").filter(has_text="verified")).to_contain_text("by admin")
    assert actors(world, "verified") == [("main.payments", "admin")]

    expect(page.locator("html")).not_to_have_class("dark")
    tab.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_class("dark")
    for dag in ("sync", "reload", "upkeep"):
        assert [run.wait().state for run in airflow.runs(f"{world.name}_{dag}")] == ["success"]


def test_single_columns_are_admitted_and_rejected(airflow, visit, shop):
    shop.subscribe(policy=Policy(add="review"))
    shop.change(*(f"ALTER TABLE users ADD \"{name}\" TEXT DEFAULT 'x'" for name in ("city", "ssn", MARKUP)))
    page = visit(f"{shop.name}?state=attention")
    expect(page.locator(".health")).to_have_text("3 columns waiting for a person")
    expect(row(page, "main.users")).to_contain_text(f"Columns city, ssn, {MARKUP} wait for review")
    page.get_by_role("link", name="main.users").click()
    button(page, "Reject column ssn").click()
    expect(notice(page)).to_contain_text("Rejected column ssn of main.users.")
    button(page, "Admit column city").click()
    button(page, "Admit").click()
    expect(page.locator(".columns td > .badge:not(.column *)")).to_have_text(
        ["admitted", "rejected", "waits for review"]
    )

    button(page, f"Admit column {MARKUP}").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Admit column {MARKUP} (text)?")
    shop.change(f'ALTER TABLE users DROP "{MARKUP}"')
    shop.change(f'ALTER TABLE users ADD "{MARKUP}" TEXT')
    button(page, "Admit").click()
    expect(notice(page)).to_contain_text("Nothing was done")

    answer = button(page, "Admit column ssn")
    body = {"table": answer.get_attribute("data-uid"), "digest": answer.get_attribute("data-digest")}
    address = f"/ddl/subscriptions/{shop.name}/approve/column"
    assert airflow.api.post(address, json=body, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    with airflow.client("viewer") as viewer:
        assert viewer.post(address, json=body).status_code == 403
        shown = viewer.get(f"/ddl/subscriptions/{shop.name}/table?table=main.users").text
    assert "waits for review" in shown and "data-answer" not in shown
    shop.sync()
    assert shop.target.rows("users") == [(1, "Ada", "x")]
    assert actors(shop, "column_admitted") == actors(shop, "column_rejected") == [("main.users", "admin")]


def test_a_plan_that_changes_while_it_is_shown_is_not_approved(visit, shop):
    shop.subscribe(policy=Policy(mode="on_demand"))
    shop.sql("ALTER TABLE users ADD COLUMN age INTEGER")
    shop.sync()
    page = visit(shop.name)
    button(page, "Approve main.users").click()
    expect(page.get_by_role("dialog")).to_contain_text("age")
    shop.sql("ALTER TABLE users DROP COLUMN name")
    shop.sync()
    page.get_by_role("dialog").get_by_role("button", name="Approve").click()
    expect(notice(page)).to_contain_text("has changed since it was shown")
    assert (actors(shop, "approve"), actors(shop, "not_applied")) == ([], [("main.users", "admin")])


def test_names_stay_text_in_every_view(visit, shop):
    odd = "a/b%41#?\"' {{7*7}}"
    shop.subscribe(policy=Policy(mode="on_demand"))
    shop.sql(f"""CREATE TABLE "{MARKUP}" (id INTEGER PRIMARY KEY); CREATE TABLE [{odd}] (id INTEGER PRIMARY KEY)""")
    shop.sync()
    shop.sql(f'ALTER TABLE "{MARKUP}" ADD COLUMN "{MARKUP}" TEXT')
    shop.sync()
    page = visit(shop.name)
    page.get_by_role("link", name=odd).click()
    expect(page.get_by_role("heading", level=2)).to_contain_text(odd)
    page.go_back()
    expect(row(page, f"main.{MARKUP}")).to_contain_text(f"Column {MARKUP} (text) was added")
    assert page.locator("img").count() == 0
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
    button(page, f"Reject main.{MARKUP}").click()
    expect(page.get_by_role("dialog")).to_contain_text(f'ADD COLUMN "{MARKUP}"')
    expect(page.get_by_role("dialog")).to_contain_text("Rejecting suspends the table")
    button(page, "Reject and suspend").click()
    expect(notice(page)).to_contain_text(f"main.{MARKUP}")
    assert page.locator("img").count() == 0
    assert shop.states()[f"main.{MARKUP}"] == "suspended"


def test_several_tables_are_handled_by_keyboard_across_a_refresh(visit, shop):
    page = visit(shop.name)
    page.get_by_label("Choose all shown").focus()
    page.keyboard.press("Space")
    shop.sql("CREATE TABLE fresh (id INTEGER PRIMARY KEY)")
    shop.sync()
    expect(row(page, "main.fresh")).to_be_visible()
    expect(page.get_by_label("Choose all shown")).to_be_focused()
    expect(button(page, "Resume")).to_be_disabled()
    for _ in ("Clear", "Verify", "Suspend"):
        page.keyboard.press("Shift+Tab")
    expect(button(page, "Suspend")).to_be_focused()
    page.keyboard.press("Enter")
    expect(notice(page)).to_contain_text("Suspended 2 tables")
    assert sorted(actors(shop, "suspend")) == [("main.orders", "admin"), ("main.users", "admin")]
    button(page, "Resume main.users").press("Enter")
    expect(row(page, "main.users")).to_contain_text("catches up with the next cycle")
    shop.sync()
    assert shop.states() == {"main.fresh": "active", "main.orders": "suspended", "main.users": "active"}


def test_a_double_click_counts_once_and_another_button_is_not_lost_meanwhile(visit, shop):
    shop.hook.suspend("*")
    page, held = visit(shop.name), []
    page.route("**/resume", lambda route: held.append(route) if not held else route.continue_())
    button(page, "Resume main.orders").dblclick()
    button(page, "Resume main.users").click()
    # Playwright runs the route's handler only during a call of its own.
    wait_for(lambda: page.wait_for_timeout(1) or held, "the first request")
    held[0].continue_()
    expect(row(page, "main.users")).to_contain_text("catches up with the next cycle")
    assert actors(shop, "resume") == [("main.orders", "admin"), ("main.users", "admin")]


def test_among_a_thousand_tables_trouble_is_first_and_any_is_found(visit, shop, open_world):
    from airflow_ddl_provider.ledger.table_record import TableRecord
    from airflow_ddl_provider.model.states import State

    with lease(shop) as session:
        for number in range(998):
            session.add(
                TableRecord(
                    f"main.t{number:03}", state={900: State.ERROR, 800: State.SUSPENDED}.get(number, State.ACTIVE)
                )
            )
        session.flush()
    page = visit(shop.name, "viewer")
    expect(names(page)).to_have_count(50)
    assert names(page).all_inner_texts()[:3] == ["main.t900", "main.t800", "main.orders"]
    button(page, "Show more").click()
    expect(page.get_by_text("200 of 1,000 tables")).to_be_visible()
    page.get_by_label("Search tables").fill(" T997")
    expect(names(page)).to_have_text(["main.t997"])
    page.get_by_label("Search tables").fill("T?97")
    expect(names(page)).to_have_text([f"main.t{digit}97" for digit in range(10)])
    page.get_by_label("Search tables").fill("main.*ers")
    expect(names(page)).to_have_text(["main.orders", "main.users"])
    page.get_by_label("Search tables").fill("")
    page.get_by_label("State").select_option(label="Needs attention")
    expect(names(page)).to_have_text(["main.t900", "main.t800"])
    page.get_by_label("State").select_option("suspended")
    expect(names(page)).to_have_text(["main.t800"])

    other = open_world()
    other.sql("CREATE TABLE lone (id INTEGER PRIMARY KEY)")
    other.sync()
    page.get_by_label("State").select_option("")
    page.get_by_role("link", name="Replication").click()
    expect(names(page)).to_have_count(10 + 1)


def test_a_table_shows_its_load_its_drift_and_its_past(visit, open_world):
    world = open_world(source="postgres")
    world.sql("""
        CREATE TABLE t (id int PRIMARY KEY, old text, gone text, going text, secret text, n int);
        INSERT INTO t SELECT i, md5(i::text) FROM generate_series(1, 5000) i; ANALYZE t
    """)
    overrides = {"public.t": TableOptions(exclude_columns=["secret"], synced_at="_at")}
    world.subscribe(overrides=overrides)
    world.configure(range_megabytes=0.1)
    world.hook.sync(run_loads=False)
    ranges = world.hook.pending_ranges()
    world.hook.load_range(ranges[0])
    page = visit(world.name)
    expect(row(page, "public.t")).to_contain_text(f"1 of {len(ranges)} ranges")
    expect(page.get_by_role("definition").nth(2)).to_have_text(re.compile(r"\d+(\.\d)? (Bytes?|[kM]B)"))

    world.sync()
    world.sql("ALTER TABLE t DROP gone; UPDATE t SET n = 1 WHERE id <= 3")
    world.sync()
    world.subscribe(overrides=overrides, policy=Policy(mode="on_demand"))
    world.sql("ALTER TABLE t RENAME old TO new; ALTER TABLE t DROP going, ALTER n TYPE bigint")
    world.sync()
    page.get_by_role("link", name="public.t").click()
    expect(page.get_by_role("region", name="Plan")).to_contain_text('RENAME COLUMN "old" TO "new"')
    lines = page.get_by_role("region", name="Columns").locator("tbody tr").all()
    assert [line.get_by_role("cell").all_inner_texts()[::2] for line in lines][1:] == [
        ["new", "old", "renamed"],
        ["secret", "-", "excluded"],
        ["n", "n", "new type"],
        ["-", "gone", "kept"],
        ["-", "going", "dropped"],
        ["-", "_at", "sync column: synced_at"],
    ]
    expect(page.get_by_role("region", name="History")).to_contain_text("Schema version 2: column gone was dropped")
    expect(page.get_by_role("img", name="Rows changed").locator("rect").last).to_contain_text("3 rows")


def test_the_page_says_when_it_cannot_refresh(visit, shop):
    page = visit(shop.name)
    expect(row(page, "main.users")).to_be_visible()
    page.context.clear_cookies()
    page.get_by_label("Search tables").fill("u")
    expect(page.get_by_role("alert")).to_have_text("Log in to Airflow. What is shown may be out of date.")


def test_an_action_covers_exactly_the_ticks_that_are_counted(visit, shop):
    shop.sql("; ".join(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY)" for name in ("items", "spared")))
    shop.sync()
    page = visit(shop.name)
    count = page.locator("[data-chosen]")

    def find_and_tick(name):
        page.get_by_label("Search tables").fill(name)
        expect(names(page)).to_have_text([f"main.{name}"])
        page.get_by_label(f"Choose main.{name}").check()

    find_and_tick("spared")
    page.get_by_label("Search tables").fill("no such table")
    expect(count).to_have_text("1 chosen, 1 not shown")
    button(page, "Clear").click()
    expect(button(page, "Suspend")).to_be_disabled()
    for name in ("orders", "users", "items"):
        find_and_tick(name)
    expect(count).to_have_text("3 chosen, 2 not shown")
    button(page, "Suspend").click()
    expect(notice(page)).to_contain_text("Suspended 3 tables.")
    assert {table for table, state in shop.states().items() if state == "active"} == {"main.spared"}

    find_and_tick("spared")
    expect(count).to_have_text("1 chosen")
    find_and_tick("users")
    button(page, "Resume").click()
    expect(notice(page)).to_contain_text("Resume does not apply to main.spared.")
    assert actors(shop, "resume") == [("main.users", "admin")]

    page.get_by_label("Search tables").fill("")
    page.get_by_label("Choose main.orders").check()
    page.set_viewport_size({"width": 1000, "height": 150})
    # Playwright's own scrolling holds on to one element, and fails if a refresh replaces it meanwhile.
    page.evaluate("document.querySelector('tbody tr:last-child').scrollIntoView({block: 'end'})")
    expect(page.get_by_role("heading", level=2)).not_to_be_in_viewport()
    expect(count).to_be_in_viewport()


def test_the_address_keeps_the_table_and_the_filter_inside_airflows_frame(airflow, tab, shop):
    from airflow_ddl_provider import build_dags

    deploy(airflow, shop)
    log_in(tab, airflow, "admin")
    page = tab.frame_locator("iframe")
    task = build_dags(shop.subscription).sync.get_task("sync_changes")
    for start in (
        task.operator_extra_links[0].get_link(task, ti_key=None),
        f"/dags/{shop.name}_sync/plugin/dag-replication",
    ):
        tab.goto(airflow.url + start)
        expect(names(page)).to_have_count(2)
        page.get_by_label("Search tables").fill("us")
        expect(names(page)).to_have_text(["main.users"])
        link = page.get_by_role("link", name="main.users").get_attribute("href")
        page.get_by_role("link", name="main.users").click()
        expect(page.get_by_role("region", name="Columns")).to_be_visible()
        assert "/plugin/" in link and link.endswith(f"#/{shop.name}/main.users?search=us") and tab.url == link
        tab.reload()
        expect(page.get_by_role("heading", level=2)).to_contain_text("main.users")
        tab.evaluate("history.back()")
        expect(names(page)).to_have_text(["main.users"])
        expect(page.get_by_label("Search tables")).to_have_value("us")

        page.get_by_role("link", name=f"{shop.name}_sync").click()
        expect(tab).to_have_url(f"{airflow.url}/dags/{shop.name}_sync")
        expect(tab.locator("iframe")).to_have_count(0)
        tab.evaluate("history.back()")
        expect(page.get_by_label("Search tables")).to_have_value("us")


def test_what_is_typed_before_the_script_has_loaded_still_filters(visit, shop):
    page, held = visit(shop.name), []
    page.route("**/page.js", lambda route: held.append(route))
    page.reload(wait_until="commit")
    page.get_by_label("Search tables").fill("us")
    wait_for(lambda: page.wait_for_timeout(1) or held, "the request for the script")
    held[0].continue_()
    expect(names(page)).to_have_text(["main.users"])


def test_a_dags_tab_never_shows_another_subscription(airflow, tab, shop, open_world):
    new = open_world()
    new.subscribe()
    deploy(airflow, new)
    log_in(tab, airflow, "admin")
    tab.goto(f"{airflow.url}/dags/{new.name}_sync/plugin/dag-replication")
    page = tab.frame_locator("iframe")
    expect(page.get_by_role("heading", level=2)).to_have_text([f"{new.name} No cycle has finished"])
    expect(page.get_by_role("button")).to_have_text(["Run a cycle now"])
    tab.goto(f"{airflow.url}/ddl/?dag_id=nightly_report")
    expect(tab.get_by_role("main")).to_contain_text("is not named after a subscription")
    tab.get_by_role("link", name="Show all subscriptions").click()
    expect(row(page, "main.users")).to_be_visible()


def test_a_viewer_is_told_why_there_are_no_buttons(visit, shop):
    shop.hook.suspend("*")
    shop.hook.resume("main.users")
    for view in ("", "/main.users"):
        page = visit(shop.name + view, "viewer")
        expect(page.get_by_role("heading", level=2)).to_contain_text(view[1:] or shop.name)
        expect(page.get_by_role("main")).to_contain_text(f"you need the right to trigger the DAG {shop.name}_sync")
        expect(page.get_by_role("button")).to_have_count(0)


def test_selected_text_pauses_the_updates_with_a_sign(visit, shop):
    page = visit(shop.name)
    row(page, "main.users").locator(".state").dblclick()
    expect(page.get_by_text("Updates are paused")).to_be_visible()
    shop.hook.suspend("main.users")
    with page.expect_request_finished(lambda request: "overview" in request.url):
        pass
    assert page.evaluate("getSelection().toString().trim()") == "active"
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.get_by_text("Updates are paused")).to_be_hidden()
    expect(row(page, "main.users").locator(".state")).to_have_text("suspended")


def test_a_table_is_described_in_peoples_words_and_fits_the_window(visit, shop):
    shop.subscribe(policy=Policy(mode="on_demand"))
    shop.sql(f"ALTER TABLE users ADD COLUMN {'long' * 60} INTEGER")
    shop.sync()
    shop.hook.approve("main.users")
    page = visit(f"{shop.name}/main.users")
    history = page.get_by_role("region", name="History")
    for words in ("approved the plan.", "(bigint) was added", "IBM CDC event code 9523", "Loaded 1 row into"):
        expect(history).to_contain_text(words)
    expect(page.get_by_role("main")).not_to_contain_text("integer(64)")
    for width in (1280, 420):
        page.set_viewport_size({"width": width, "height": 3000})
        expect(page.get_by_role("cell", name="added", exact=True)).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
