from datetime import timedelta

from django.core.mail import send_mail
from django.db.models import F
from django.utils import timezone

from pg_relay.django import app
from shop.models import Order, Sales

try:
    from django.tasks import task
except ImportError:  # Before Django 6.
    from django_tasks import task


@task(atomic=True, retries=3)
def fulfil(order_id):
    """The sale is counted, and the receipt queued, exactly once."""
    order = Order.objects.get(id=order_id)
    Sales.objects.get_or_create(product=order.product)
    Sales.objects.filter(product=order.product).update(sold=F("sold") + 1)
    send_receipt.enqueue(order.id)


@task(retries=8, timeout=60, priority=10)
def send_receipt(order_id):
    order = Order.objects.get(id=order_id)
    return send_mail(f"Order {order.id}", f"Your {order.product} is on its way.", None, [order.email])


@app.periodic("0 3 * * *", timezone="UTC")
def forget_old_orders() -> None:
    Order.objects.filter(placed_at__lt=timezone.now() - timedelta(days=365)).delete()
