from django.db.models import DateTimeField, Func
from django.db.models.expressions import RawSQL
from django.test import TransactionTestCase
from django.utils import timezone

from .models import Event, Order, Tag


class OrderTest(TransactionTestCase):
    """Django flushes the test database between these two tests."""

    reset_sequences = True

    def check_key(self, order: Order) -> None:
        time = Func("id", function="snowflake_time", output_field=DateTimeField())
        key, created_at = Order.objects.values_list("id", time).get()
        self.assertEqual(order.pk, key)
        self.assertAlmostEqual(created_at.timestamp(), timezone.now().timestamp(), delta=3600)

    def test_create(self) -> None:
        self.check_key(Order.objects.create(item=1))

    def test_bulk_create(self) -> None:
        self.check_key(*Order.objects.bulk_create([Order(item=1)]))


class EventTest(TransactionTestCase):
    def test_create_in_the_current_partition(self) -> None:
        tag = Tag.objects.create(event=Event.objects.create(item=1))
        partition = RawSQL("tableoid::regclass::text", ())
        self.assertRegex(Event.objects.values_list(partition, flat=True).get(pk=tag.event.pk), "^shop_event_p")
