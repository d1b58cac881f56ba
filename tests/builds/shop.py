"""Three versions of one app, as folders for workers and as modules for producers."""

import importlib.util
import string

SOURCE = string.Template("""
import pydantic
from clockout import App, workflow

app = App()
VERSION = $version


class Basket(pydantic.BaseModel):
    item: str
    $coupon


@app.activity
def mail(to: str$lang): return {name: value for name, value in locals().items()}

@app.activity
def price(basket: Basket): return dict(basket)

@app.activity
def ship(carrier: str): return carrier

@app.activity
def ship_fast(): return "fast"

@app.activity
def tick(version: int): pass

if VERSION >= 2:
    @app.activity
    def text(to: str): return to

if VERSION >= 3:
    @app.workflow
    async def refund(): return await workflow.execute(text, "refunded")


@app.workflow
async def order(basket: Basket):
    is_fast = $is_fast
    await workflow.wait_signal("paid")
    how = await (workflow.execute(ship_fast) if is_fast else workflow.execute(ship, "post"))
    await workflow.wait_signal("delivered")
    return how, await workflow.execute(price, basket)


app.schedule(tick, cron=f"0 {VERSION} 1 1 *", args=[VERSION])
if VERSION == 1:
    app.schedule(tick, cron="0 9 1 1 *", args=[0], name="only_in_1")
""")

VERSIONS = {
    1: {"coupon": "", "lang": "", "is_fast": "False"},
    2: {"coupon": "coupon: str = ''", "lang": ", lang: str = 'en'", "is_fast": "workflow.patched('fast')"},
    3: {
        "coupon": "coupon: str = ''",
        "lang": ", lang: str = 'en', cc: str = ''",
        "is_fast": "workflow.patched('fast')",
    },
}


class Shop:
    """One version. Its changes are written in the template's words."""

    def __init__(self, fleet, version, **changes):
        self.fleet, self.version = fleet, version
        self.folder = fleet.folder / f"v{version}"
        self.folder.mkdir()
        file = self.folder / "shop.py"
        file.write_text(SOURCE.substitute(VERSIONS[min(version, 3)] | changes, version=version))
        spec = importlib.util.spec_from_file_location("shop", file)
        self.code = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.code)

    def launch(self, *flags):
        return self.fleet.launch("--path", self.folder, *flags, app="shop")

    def worker(self, *flags):
        return self.launch(*flags).says("ready on")

    def basket(self):
        return self.code.Basket(
            item="lamp", **({"coupon": "SAVE"} if "coupon" in self.code.Basket.model_fields else {})
        )
