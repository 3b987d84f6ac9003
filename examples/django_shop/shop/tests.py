from datetime import timedelta

from django.core import mail
from django.test import TestCase
from django.utils import timezone

from pg_relay.django import app
from shop.models import Order, Sales
from shop.tasks import forget_old_orders, fulfil


class ShopTests(TestCase):
    def test_an_order_is_counted_and_gets_a_receipt(self):
        with app.testing() as queue:
            placed = self.client.post("/orders", {"email": "ann@example.com", "product": "tea"}).json()
            self.assertEqual(mail.outbox, [])
            self.assertEqual(queue.drain(), 2)
            self.assertEqual(fulfil.get_result(placed["task"]).status, "SUCCESSFUL")
        self.assertEqual(Sales.objects.get(product="tea").sold, 1)
        self.assertEqual([message.to for message in mail.outbox], [["ann@example.com"]])

    def test_a_refused_order_queues_nothing(self):
        with app.testing() as queue:
            self.assertEqual(self.client.post("/orders", {"product": "tea"}).status_code, 400)
        self.assertEqual(queue.sent, [])

    def test_old_orders_are_forgotten(self):
        Order.objects.create(email="ann@example.com", product="old")
        Order.objects.update(placed_at=timezone.now() - timedelta(days=400))
        Order.objects.create(email="ann@example.com", product="new")
        forget_old_orders()
        self.assertEqual([order.product for order in Order.objects.all()], ["new"])
