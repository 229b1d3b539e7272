"""What the page says of a subscription's health, in Chromium."""

import pytest
from playwright.sync_api import expect

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.model.errors import Problem
from tests.page.helpers import row

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("page")]


def fail_a_cycle(world):
    """Returns the outage that a missing source file causes."""
    world.change_connection("source", host=f"{world.source.path}.missing")
    with pytest.raises(Problem):
        world.hook.sync()
    world.change_connection("source")
    return world.hook.health().outage


def test_an_outage_shows_in_both_views_until_a_cycle_works(visit, shop):
    outage = fail_a_cycle(shop)
    page = visit(shop.name)
    expect(page.locator(".health")).to_have_text("Failing")
    for link in ("main.users", shop.name):
        for words in (outage.cause, outage.remedy, f"since {outage.since:%Y-%m-%d %H:%M:%S} UTC"):
            expect(page.locator(".outage")).to_contain_text(words)
        page.get_by_role("link", name=link, exact=True).click()
    shop.sync()
    expect(page.locator(".health")).to_have_text("Healthy")
    expect(page.locator(".outage")).to_have_count(0)
    page.get_by_text("Events of the whole subscription").click()
    expect(page.get_by_role("listitem")).to_contain_text(["cycle recovered", "cycle failed"])


def test_a_first_cycle_that_fails_is_shown(visit, open_world):
    world = open_world()
    outage = fail_a_cycle(world)
    page = visit(world.name)
    expect(page.locator(".health")).to_have_text("Failing")
    expect(page.locator(".outage")).to_contain_text(outage.cause)


def test_a_lost_log_is_shown_after_the_cycle_has_made_up_for_it(visit, open_world):
    world = open_world(source="postgres")
    world.sql("CREATE TABLE t (id int PRIMARY KEY)")
    world.sync()
    world.sql(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()"
    )
    world.sync()
    page = visit(world.name)
    expect(page.locator(".alarm")).to_contain_text("Changes may be missing")
    page.get_by_role("link", name="public.t").click()
    expect(page.get_by_role("region", name="History")).to_contain_text("Changes may be missing")


def test_an_unreachable_ledger_is_never_healthy(visit, shop, ledger):
    page = visit(shop.name)
    expect(page.get_by_text("Healthy", exact=True)).to_be_visible()
    folder = ledger.path.parent
    away = folder.rename(folder.with_name("away"))
    try:
        expect(page.get_by_role("alert")).to_contain_text("The page cannot reach the ledger")
        expect(page.get_by_text("Healthy", exact=True)).to_be_hidden()
        expect(row(page, "main.users")).to_be_visible()
    finally:
        away.rename(folder)
    expect(page.get_by_text("Healthy", exact=True)).to_be_visible()


def test_the_last_verification_shows_its_result(visit, shop):
    shop.target.sql("UPDATE users SET name = 'Eve'")
    [result] = shop.hook.verify("main.users")
    page = visit(f"{shop.name}/main.users")
    expect(page.locator(".verification.bad")).to_contain_text(result.summary)
    expect(page.locator(".reason")).to_contain_text("Its copy was found damaged.")
    page.get_by_role("link", name=shop.name).click()
    expect(page.locator(".health")).to_have_text("1 table in trouble")
    expect(row(page, "main.users").locator(".badge")).to_have_text(["active", "damaged"])
    page.get_by_role("link", name="main.users").click()
    shop.hook.verify("main.users", repair=True)
    page.reload()
    expect(page.locator(".verification.held")).to_contain_text("Repaired")


def test_a_page_whose_refresh_hangs_is_never_healthy(visit, tab, shop):
    tab.clock.install()
    page = visit(shop.name)
    expect(page.get_by_text("Healthy", exact=True)).to_be_visible()
    page.route("**/overview*", lambda route: None)
    page.wait_for_event("request", lambda request: "overview" in request.url)
    page.clock.fast_forward("01:00")
    expect(page.get_by_role("alert")).to_contain_text("Airflow does not answer.")
    expect(page.get_by_text("Healthy", exact=True)).to_be_hidden()


def test_a_row_filter_is_shown_as_text_with_the_new_names_of_its_columns(visit, open_world):
    world = open_world(source="postgres")
    world.sql("CREATE TABLE t (id int PRIMARY KEY, tenant text)")
    world.subscribe(overrides={"*": TableOptions(where="tenant <> '<b>x</b>'")})
    world.sync()
    world.change("ALTER TABLE t RENAME tenant TO org")
    page = visit(world.name)
    page.get_by_role("link", name="public.t").click()
    for words in ("tenant <> '<b>x</b>'", "Column tenant is now org."):
        expect(page.get_by_role("region", name="Row filter")).to_contain_text(words)
