"""The small billing service that the demo's agent works on: its files, its data and its test runs, all made up."""

from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from random import Random

MONEY = '''"""Amounts are Decimals in euros. Floats never touch them."""

from decimal import ROUND_HALF_UP, Decimal

CENT = Decimal("0.01")


def to_cents(amount: Decimal) -> Decimal:
    """Commercial rounding, as the tax office asks: 0.005 goes up."""
    return amount.quantize(CENT, rounding=ROUND_HALF_UP)
'''

TAX = '''"""VAT by the customer's country."""

from decimal import Decimal

from billing.money import to_cents

RATES = {"DE": Decimal("0.19"), "FR": Decimal("0.20"), "NL": Decimal("0.21"), "IE": Decimal("0.23")}


def vat(net: Decimal, country: str) -> Decimal:
    return to_cents(net * RATES[country])
'''

PER_LINE = "        return sum(vat(line.net, self.country) for line in self.lines)"
PER_INVOICE = "        return vat(self.net, self.country)"

INVOICE = f'''"""An invoice and its totals."""

from dataclasses import dataclass
from decimal import Decimal

from billing.tax import vat


@dataclass(frozen=True)
class Line:
    sku: str
    net: Decimal


@dataclass(frozen=True)
class Invoice:
    number: str
    country: str
    lines: list[Line]

    @property
    def net(self) -> Decimal:
        return sum(line.net for line in self.lines)

    @property
    def tax(self) -> Decimal:
{PER_LINE}

    @property
    def total(self) -> Decimal:
        return self.net + self.tax
'''

GATEWAY = '''"""Charges a card. The provider adds VAT itself, once, on the net amount."""

from billing.invoice import Invoice
from billing.tax import RATES


def charge(client, invoice: Invoice) -> str:
    payment = client.payments.create(
        reference=invoice.number,
        net_cents=int(invoice.net * 100),
        vat_rate=str(RATES[invoice.country]),
    )
    return payment.id
'''

NEW_TEST = """from decimal import Decimal

from billing.invoice import Invoice, Line


def test_vat_is_rounded_once_per_invoice():
    lines = [Line("SEAT", Decimal("10.03")), Line("STORAGE", Decimal("10.03"))]
    assert Invoice("INV-1", "DE", lines).tax == Decimal("3.81")  # not 1.91 + 1.91
"""

LISTING = """CHANGELOG.md
README.md
billing/__init__.py
billing/gateway.py
billing/invoice.py
billing/money.py
billing/reconcile.py
billing/tax.py
exports/november.csv
logs/payments.log
pyproject.toml
tests/test_gateway.py
tests/test_invoice.py
tests/test_samples.py
"""

RATES = {"DE": Decimal("0.19"), "FR": Decimal("0.20"), "NL": Decimal("0.21"), "IE": Decimal("0.23")}
CUSTOMERS = ("Alder & Finch", "Blauwe Reiger", "Corvid Labs", "Dunmore Foods", "Eichhorn Druck", "Atelier Fauvette")


@dataclass(frozen=True)
class Sale:
    number: str
    customer: str
    country: str
    lines: list[Decimal]

    @property
    def invoiced(self) -> Decimal:
        return sum(map(self._gross, self.lines), Decimal())

    @property
    def charged(self) -> Decimal:
        return self._gross(sum(self.lines, Decimal()))

    def _gross(self, net: Decimal) -> Decimal:
        return net + (net * RATES[self.country]).quantize(Decimal("0.01"), ROUND_HALF_UP)


def _sale(number: int) -> Sale:
    random = Random(number)
    lines = [Decimal(random.randint(400, 9_000)).scaleb(-2) for _ in range(random.randint(1, 4))]
    return Sale(f"INV-{number}", random.choice(CUSTOMERS), random.choice(list(RATES)), lines)


NOVEMBER = [_sale(number) for number in range(4_001, 4_801)]
DECEMBER = [_sale(number) for number in range(4_801, 5_551)]


def mismatched(sales: list[Sale]) -> list[Sale]:
    return [sale for sale in sales if sale.invoiced != sale.charged]


def export() -> str:
    rows = (f"{s.number},{s.customer},{s.country},{'+'.join(map(str, s.lines))},{s.invoiced}" for s in NOVEMBER)
    return "\n".join(["invoice,customer,country,net_lines,total", *rows])


def payments_log(sales: list[Sale]) -> str:
    return "\n".join(
        f"WARN gateway: {sale.number} ({sale.country}, {len(sale.lines)} lines) "
        f"invoiced {sale.invoiced} but charged {sale.charged}"
        for sale in mismatched(sales)
    )


def rechecked() -> str:
    rows = [f"{s.number}: sent {s.invoiced}, now {s.charged}, charged {s.charged}" for s in mismatched(NOVEMBER)]
    return "\n".join([*rows, f"{len(NOVEMBER)} payments, 0 mismatches"])


def bank_statement() -> str:
    return "\n".join(
        f"{sale.number}  {sale.customer:<18} {sale.country}  card  EUR {sale.charged:>7}" for sale in DECEMBER
    )


def failing_tests(samples: int) -> str:
    lines = [f"tests/test_samples.py::test_net_amount[{sale.number}] PASSED" for sale in NOVEMBER[:samples]]
    lines.append("tests/test_rounding.py::test_vat_is_rounded_once_per_invoice FAILED")
    lines.append("E   AssertionError: assert Decimal('3.82') == Decimal('3.81')")
    return "\n".join([*lines, f"1 failed, {samples} passed"])
