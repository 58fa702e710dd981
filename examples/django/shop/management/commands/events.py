import json

from django.core.management.base import BaseCommand

from ...models import Event


class Command(BaseCommand):
    help = "Creates one event and then many, and prints them as JSON. Their js53 IDs are exact as numbers."

    def handle(self, *_arguments: object, **_options: object) -> str:
        events = [Event.objects.create(item=0), *Event.objects.bulk_create(Event(item=item) for item in range(1, 1000))]
        return json.dumps([{"id": event.pk, "item": event.item} for event in events])
