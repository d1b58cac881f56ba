"""What the imaginary shop sends, second by second. It needs a fleet that has a key, since it sends secrets."""

import random

from pydantic import SecretStr

from clockout import Client
from clockout_workflows import shop

_CUSTOMERS = ["ada", "bo", "cyd", "dee", "eli", "flo", "gus", "hal"]
_TENANTS = ["acme", "acme", "acme", "globex", "initech"]
_ZONES = {"acme": "America/New_York", "globex": "Europe/Oslo", "initech": "Asia/Tokyo"}
_PRODUCTS = ["lamp", "kettle", "rug", "clock", "chair"]


def one_second(client: Client, second: int) -> None:
    """Send what the shop would in that second of its day."""
    if second == 0:
        _open_up(client)
    _customers(client, second)
    _partners(client, second)
    _back_office(client, second)


def _open_up(client: Client) -> None:
    for tenant, zone in _ZONES.items():
        account = {"tenant": tenant, "api_key": "not-a-real-key"}
        client.put_schedule(f"{tenant}/digest", shop.send_digest, cron="0 8 * * MON", timezone=zone, kwargs=account)
        client.put_schedule(f"{tenant}/sync", shop.sync_contact, every=20, kwargs=account | {"contact": 1})
    rows = [f"{number},{random.choice(_PRODUCTS)},{random.randrange(900, 20_000)}" for number in range(5000)]
    client.enqueue(shop.import_catalogue.options(id="catalogue"), rows)
    client.enqueue(shop.save_card.options(id="card-of-ada"), "ada", SecretStr("not-a-real-card"))
    client.start(shop.sign_up.options(id="sign-up-ada", tags=["customer=ada"]), "ada")
    for event in range(6):
        client.enqueue(shop.deliver_webhook, "initech.example", event)


def _customers(client: Client, second: int) -> None:
    chance, customer = random.random, random.choice(_CUSTOMERS)
    for _ in range(random.randint(1, 3)):
        client.enqueue(shop.send_email, f"{customer}@example.{'invalid' if chance() < 0.03 else 'com'}")
    country = "NO" if chance() < 0.1 else random.choice(list(shop.VAT))
    client.enqueue(shop.make_invoice, 1000 + second, country, random.randrange(500, 20_000) / 100)
    for product in random.choices(_PRODUCTS, k=3):
        client.enqueue(shop.count_views, product)
    if second % 5 == 0:
        items = random.sample(_PRODUCTS, random.randint(1, 4))
        placed = shop.order.options(id=f"order-{1000 + second // 5}", tags=[f"customer={customer}"])
        client.start(placed, customer, items, 16_500 if second == 0 else random.randrange(900, 20_000))


def _partners(client: Client, second: int) -> None:
    for _ in range(9 if second % 60 < 6 else 1):
        client.enqueue(shop.sync_contact, random.choice(_TENANTS), random.randrange(9999), "not-a-real-key")
    client.enqueue(shop.deliver_webhook, f"{random.choice(_TENANTS)}.example", 6 + second)


def _back_office(client: Client, second: int) -> None:
    is_rush, product = second % 150 < 25, random.choice(_PRODUCTS)
    for number in range(4 if is_rush else 1):
        client.enqueue(shop.thumbnail, f"photo-{second}-{number}.jpg")
    if second % (3 if is_rush else 15) == 0:
        client.enqueue(shop.transcode, f"clip-{second}.mov", random.randint(15, 40))
    if second % 40 == 0:
        client.enqueue(shop.write_description.options(id=f"description-{1 + second // 40}"), product)
        client.start(shop.product_video.options(id=f"video-{1 + second // 40}"), product)
    if second % 40 == 3:
        client.enqueue_many(shop.upscale, [{"photo": f"{it}.jpg"} for it in _PRODUCTS[:4]])
    if second % 120 == 0:
        client.enqueue(shop.export_orders, 80)
        client.start(shop.reindex.options(id=f"reindex-{1 + second // 120}"), 400)
    if second % 600 == 0:
        client.start(shop.newsletter, 1000)
