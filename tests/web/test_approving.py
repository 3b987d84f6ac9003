"""Giving a workflow its input and its signal, in a browser."""

from playwright.sync_api import expect

from tests.jobs import column
from tests.web.site import comes_to_show, serving
from tests.workflow.helpers import ended, register, step, steps_of


def test_run_now_asks_for_the_input_and_one_click_approves(db, dsn, open_page, processor):
    review = step("review", None, signal="<b>approve", timeout="3 days")
    register(db, review, step("pay", signal="paid"), name="refund", inputs="{customer,amount}")
    register(db, step("a", "SELECT pgrelay.input()"), name="loose")
    processor()
    with serving(dsn) as site:
        page = open_page(site.url.replace("/?", "/jobs?"))
        page.get_by_role("button", name="Run now loose").click()
        expect(page.locator("#outcome")).to_contain_text("reads an input")
        assert column(db, "SELECT id FROM pgrelay.queue WHERE job_name IS NULL") == []
        page.get_by_label("Its input").fill("a=1\nb = two")
        page.get_by_role("button", name="Run now").click()
        expect(page.locator("#outcome")).to_contain_text("Started run")

        page.goto(f"{site.origin}/job?name=refund")
        page.get_by_label("customer").fill("O'Hara & co")
        page.get_by_label("amount").fill("12.50")
        page.get_by_role("button", name="Run now").click()
        expect(page.locator("#outcome")).to_contain_text("Started run")
        comes_to_show(page, approve := page.get_by_role("button", name="Send “<b>approve”"))
        approve.click()
        expect(page.locator("#outcome")).to_contain_text("Sent")

        loose, refund = column(db, "SELECT run_id FROM pgrelay.workflow_runs ORDER BY run_id")
        page.goto(f"{site.origin}/workflow-run?id={refund}&step=pay")
        comes_to_show(page, page.get_by_label("Its value"))
        page.get_by_label("Its value").fill('{"by": "wire"}')
        page.get_by_role("button", name="Send “paid”").click()
        assert ended(db, refund).input == {"customer": "O'Hara & co", "amount": "12.50"}
    assert steps_of(db, refund)["pay"].output == {"by": "wire"}
    assert ended(db, loose).input == {"a": "1", "b": "two"}
