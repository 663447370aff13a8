"""The routes by which someone with a role decides on other people's calls."""

from fastapi import APIRouter

from tertulia.server.access import Calling, Serving
from tertulia.server.shapes import Approvals, Decided, Decision, JsonResponse

router = APIRouter(prefix="/approvals", tags=["Approvals"])


@router.get("", response_model=Approvals)
async def list_approvals(caller: Calling, service: Serving) -> JsonResponse:
    """The calls that you may decide on, oldest first."""
    return JsonResponse({"approvals": await service.approvals(caller)})


@router.post("/{id}", response_model=Decided)
async def decide(id: str, decision: Decision, caller: Calling, service: Serving, wait: bool = True) -> JsonResponse:
    """Allow or refuse a call. The turn goes on, and its answer is for the conversation's owner alone."""
    accepted = await service.decide(caller, id, decision.approve, decision.reason or "")
    status = (await service.result(accepted.conversation, accepted.turn))["status"] if wait else "running"
    return JsonResponse(
        {"id": id, "approve": decision.approve, "by": caller.name, "turn": accepted.turn, "status": status}
    )
