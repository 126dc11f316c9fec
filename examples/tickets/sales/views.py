from decimal import Decimal

from django.db import IntegrityError, connection, transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.utils import timezone
from django.views.decorators.http import require_POST
from streams import TicketEvent, tickets

from inorder.producers import outbox
from sales.models import Ticket

PRICE = Decimal("45.50")


@require_POST
def buy(request, show, seat):
    try:
        with transaction.atomic():
            ticket = Ticket.objects.create(
                show=show, seat=seat, price=PRICE, sold_at=timezone.now()
            )
            outbox.add(connection, tickets, event(ticket, "sold", ticket.sold_at))
    except IntegrityError:
        return JsonResponse({"error": "That seat is taken."}, status=409)
    return JsonResponse({"ticket": ticket.id}, status=201)


@require_POST
@transaction.atomic
def refund(request, ticket_id):
    ticket = get_object_or_404(Ticket.objects.select_for_update(), id=ticket_id, refunded=False)
    ticket.refunded = True
    ticket.save()
    # The server that sold the ticket may have a clock that is ahead of this one's.
    outbox.add(connection, tickets, event(ticket, "refunded", timezone.now()), after=ticket.sold_at)
    return JsonResponse({"ticket": ticket.id})


def event(ticket, kind, time):
    return TicketEvent(
        event_time=time,
        ticket_id=ticket.id,
        kind=kind,
        show=ticket.show,
        seat=ticket.seat,
        price=ticket.price,
    )


urlpatterns = [
    path("shows/<slug:show>/seats/<slug:seat>", buy),
    path("tickets/<int:ticket_id>/refund", refund),
]
