"""An application on the SDK, which sets no cache markers, and whose every request is also billed with no proxy."""

from itertools import count

from proxy.simulator import Usage, call
from proxy.simulator.api import Api
from tests.support import TOOLS, filler, prose

RULES = filler("the rules", 12_000)
MARKER = {"type": "ephemeral"}


def markers_in(request):
    """The lifetimes of a request's markers: those of the prefix, and those of the messages by their number."""

    def lifetimes(items):
        marked = [item for item in items or [] if isinstance(item, dict) and item.get("cache_control")]
        return [item["cache_control"].get("ttl", "5m") for item in marked]

    prefix = lifetimes(request.body.get("tools")) + lifetimes(request.body.get("system"))
    return prefix, {at: ttl for at, each in enumerate(request.messages) for ttl in lifetimes(each["content"])}


class Application:
    def __init__(self, relay):
        self.relay, self.sim, self._serial = relay, relay.sim, count()
        self._direct = Api(clock=relay.clock, caches=relay.sim.api.caches, binds_thinking=False)

    def user(self, chars=600, **fields):
        usual = {"marks": False, "system": RULES, "tools": None, "thinking": None}
        return self.relay.agent(self.words(chars), **usual | fields)

    def words(self, chars):
        return prose(next(self._serial), chars)

    def ask(self, agent, reply=None):
        agent.turn(reply or self.words(900))
        self._direct.answer(self._direct.accept(agent.sent), [])
        return self.sim.turns[-1]

    def chat(self, agent, *pauses, chars=600):
        """A turn before each pause. Returns what upstream got for the last."""
        for pause in pauses:
            sent = self.ask(agent)
            agent.say(self.words(chars))
            self.relay.wait(pause)
        return sent

    def loop(self, agent, *pauses, chars=3_000, calls=1):
        agent.fields["tools"] = agent.fields["tools"] or TOOLS
        for pause in pauses:
            sent = self.ask(agent, [block for n in range(calls) for block in ("Next.", call("read", path=f"{n}.py"))])
            agent.answer(*(self.words(chars // calls) for _ in range(calls)))
            self.relay.wait(pause)
        return sent

    @property
    def cost(self):
        """The replies that the users got are in both bills, and so in neither."""
        usages = (each.usage for each in self.sim.requests if each.usage)
        summaries = sum(each.usage.output for each in self.sim.summaries if each.usage)
        return sum(usages, Usage()).cost(read=0.05, output=0) + 5 * summaries

    @property
    def direct_cost(self):
        return self._direct.bill.cost(read=0.05, output=0)

    @property
    def ratio(self):
        return self.cost / self.direct_cost

    def reported(self, name):
        return sum(getattr(turn, name) for turn in self.relay.records)
