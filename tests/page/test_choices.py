"""What the user chose on a screen is there again after a reload or a visit elsewhere."""

from playwright.sync_api import expect

from tests.page.driving import NEW_JOB, field, link, type_in, visit


def test_the_last_key_outlasts_a_reload_and_the_navigation_leads_back(page, service):
    visit(page, service, NEW_JOB)
    type_in(page, "Minutes you have", "12345")
    page.reload()
    expect(field(page, "Minutes you have")).to_have_value("12345")
    type_in(page, "Minutes you have", "678")
    link(page, "Machines").click()
    expect(page.get_by_role("heading", name="Machines")).to_be_visible()
    page.go_back()
    expect(field(page, "Minutes you have")).to_have_value("678")
    link(page, "API").click()
    page.get_by_role("link", name="Back to tiletune").click()
    expect(field(page, "Minutes you have")).to_have_value("678")
    link(page, "Storage").click()
    link(page, "New job").click()
    expect(field(page, "Minutes you have")).to_have_value("678")
