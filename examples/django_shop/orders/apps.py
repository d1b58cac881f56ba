from django.apps import AppConfig

from shop import tracing


class OrdersConfig(AppConfig):
    name = "orders"

    def ready(self):
        tracing.set_up()  # In the web process and in the worker.
