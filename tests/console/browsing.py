"""What a person does in a browser."""

from playwright.sync_api import expect


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def confirm(page, question, word):
    expect(page.get_by_role("dialog")).to_contain_text(question)
    page.get_by_role("dialog").get_by_role("button", name=word).click()


def dialog(page):
    return page.get_by_role("dialog")


def toast(page):
    return page.locator("#toast")


def errors(page):
    """The message at each field that has one."""
    expect(page.locator(".field-error").first).to_be_visible()
    fields = page.locator("[aria-invalid=true]").all()
    return {
        it.get_attribute("name"): page.locator(f"[id='{it.get_attribute('aria-describedby')}']").text_content()
        for it in fields
    }


def fill(part, /, **texts):
    """`part` is a page or a form."""
    for name, text in texts.items():
        part.locator(f"[name='texts.{name}'], [name='{name}']:not([type=hidden], #find)").first.fill(text)


def talk(page, kind, name, payload=""):
    """On a run's page. Returns the form."""
    form = page.get_by_role("form", name=kind)
    form.locator("[name=name]").fill(name)
    expect(form.locator(".offers")).to_contain_text("It takes")  # Which may move the button.
    form.locator("[name=payload]").fill(payload)
    form.get_by_role("button").click()
    return form
