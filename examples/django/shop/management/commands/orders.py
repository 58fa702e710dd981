import json

from django.core.management.base import BaseCommand

from ...models import Order


class Command(BaseCommand):
    help = "Creates one order and then many, and prints them as JSON."

    def handle(self, *_arguments: object, **_options: object) -> str:
        orders = [Order.objects.create(item=0), *Order.objects.bulk_create(Order(item=item) for item in range(1, 1000))]
        return json.dumps([{"id": str(order.pk), "item": order.item} for order in orders])
