from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from shop.models import Order
from shop.tasks import fulfil

OrderForm = modelform_factory(Order, fields=["email", "product"])


@require_POST
@transaction.atomic
def place_order(request):
    """The order and its task commit together, or neither does."""
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    order = form.save()
    return JsonResponse({"order": order.id, "task": fulfil.enqueue(order.id).id}, status=201)


urlpatterns = [path("orders", place_order)]
