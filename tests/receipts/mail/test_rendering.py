"""What a receipt says, and that order text stays text all the way to the wire."""

import re
from decimal import Decimal, localcontext
from email.header import decode_header, make_header
from email.parser import BytesHeaderParser
from html.parser import HTMLParser

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from counterfoil_contracts.payments import Reason, Received
from receipt_sender.domain.email import Attachment, Email
from receipt_sender.rendering.mime import to_mime
from receipt_sender.rendering.renderer import RenderError
from receipt_sender.rendering.samples import SAMPLES
from receipt_sender.rendering.settings import RenderingSettings
from receipt_sender.rendering.templates import TemplateError
from tests.receipts.mail.emails import SENDER, an_email, parsed
from tests.receipts.mail.rendered import BUILTIN, SELLER, folder, own, render
from tests.support.paths import ROOT

AWKWARD = [
    "\r\nBcc: eve@example.net",
    "<b>",
    '"',
    "\\",
    "=?utf-8?q?x?=",
    "{{ 7*7 }}",
    "\u202e",
    ".",
]
TEXTS = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=30), max_size=5).map("".join)


def leg(amount, asset="native", **more):
    return Received(destination="shop", asset=asset, amount=amount, **more)


def markup(html):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, attributes))
    parser.feed(html)
    return tags


@pytest.mark.parametrize("message_type", ["purchase", "donation"])
def test_both_parts_hold_the_number_legs_totals_time_and_link(message_type):
    email, payment = render(message_type=message_type), SAMPLES["stellar"]
    link = f"https://stellar.expert/explorer/public/tx/{payment.tx_hash}"
    issuer = payment.received[0].asset.partition(":")[2]
    facts = ["R-42", "Postage", "3.20 USDC", "15.70 USDC", "25.00 XLM", "1 January 2027, 12:00:05"]
    for part in (email.text, email.html):
        assert [fact for fact in (*facts, link, issuer) if fact not in part] == []
        assert ("Donation receipt" in part) == (message_type == "donation")
    assert Email.thaw(email.freeze()) == email


def test_a_test_payment_says_so_and_missing_details_leave_no_trace():
    email = render(sample="bare", to=("ada@example.org", ""))
    assert email.subject.startswith("[Test] ")
    assert "Test" not in render().subject
    assert "None" not in email.text + email.html
    assert "Thank you. Your" in email.text


@settings(max_examples=50)
@given(st.lists(st.integers(1, 2**63 - 1), min_size=1, max_size=8))
def test_a_total_is_the_exact_sum_of_its_legs(stroops):
    with localcontext(prec=50):
        amounts = [Decimal(units).scaleb(-7) for units in stroops]
        text = render(received=[leg(f"{amount:f}") for amount in amounts]).text
        shown = [Decimal(one.replace(",", "")) for one in re.findall(r": (\S+) XLM", text)]
        assert shown == [*amounts, sum(amounts)]


def test_one_code_from_two_issuers_is_never_added_up():
    text = render(received=[leg("1", "USD:GAAA"), leg("2", "USD:GBBB")]).text
    assert "Total: 1.00 USD\n  issued by GAAA\nTotal: 2.00 USD\n  issued by GBBB\n" in text


@pytest.mark.parametrize(
    ("currency", "amount", "minor", "shown", "refunded"),
    [
        ("JPY", "5000", 5000, "5,000 JPY", "10 JPY"),
        ("KWD", "5.12", 5120, "5.120 KWD", "0.010 KWD"),
        ("GBP", "1234567.8", 123456780, "1,234,567.80 GBP", "0.10 GBP"),
    ],
)
def test_a_currency_keeps_its_own_decimal_places(currency, amount, minor, shown, refunded):
    for credit in (leg(amount, currency, amount_minor=minor), leg(amount, currency)):
        email = render(sample="card", received=[credit], amount_refunded_minor=10)
        assert f"Total: {shown}\nSince refunded: {refunded}\n" in email.text
        assert shown in email.html


@settings(max_examples=40)
@given(TEXTS)
@example("".join(AWKWARD))
def test_order_text_adds_no_header_markup_or_line(words):
    def receipt(words):
        credit = leg("1").model_copy(update={"label": words})
        to = ("ada@example.org", words)
        return render(to=to, description=words, received=[credit], order_id=one_id(words))

    def one_id(words):
        return "".join(filter(str.isprintable, words))

    plain, odd = receipt("x"), receipt(f"x{words}")
    assert markup(odd.html) == markup(plain.html)
    assert len(odd.text.splitlines()) == len(plain.text.splitlines())
    message = parsed(to_mime(odd))
    assert message.keys() == parsed(to_mime(plain)).keys()
    assert [to.addr_spec for to in message["To"].addresses] == ["ada@example.org"]


@settings(max_examples=60)
@given(TEXTS, st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=250))
@example("a" * 74 + " \n" + "é" * 40 + "\t", "=?utf-8?q?x?=")
def test_the_standard_library_reads_back_what_we_write(body, subject):
    mime = to_mime(an_email(name=f"é{subject[:199]}", subject=subject, text=body, html=body * 9))
    assert mime.isascii()
    assert not re.search(rb"\r(?!\n)|(?<!\r)\n|\0", mime)
    assert max(map(len, mime.splitlines())) < 998
    message = parsed(mime)
    assert message["Subject"] == subject
    # The newer parser wrongly keeps the space between a name's encoded words.
    to = str(make_header(decode_header(BytesHeaderParser().parsebytes(mime)["To"])))
    assert to == f"é{subject[:199]} <ada@example.org>"
    for kind, content in (("plain", body), ("html", body * 9)):
        assert message.get_body([kind]).get_content() == re.sub(r"\r\n?", "\n", content)


@pytest.mark.parametrize("ending", [" \n", "\t\n", "  \n", " ", "é\n", "=20\n", "\n.\n"])
def test_no_line_of_an_encoded_body_passes_76_characters(ending):
    for body in ("é\n" + "a" * length + ending for length in range(70, 80)):
        message = parsed(to_mime(an_email(text=body))).get_body(["plain"])
        assert max(map(len, message.get_payload().splitlines())) <= 76
        assert message.get_content() == body


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        ('<p class="a">Thank you. </p>\n.\n', "7bit"),
        ("a" * 500, "7bit"),
        ("a" * 501, "quoted-printable"),
        ("Merci, Zoé", "quoted-printable"),
        ("a\0b", "quoted-printable"),
        (f"\n--=_a{'0' * 32}--\nmore", "quoted-printable"),
    ],
)
def test_a_body_is_encoded_only_if_it_could_not_travel_as_it_is(body, encoding):
    part = parsed(to_mime(an_email(text=body, attempt_id="0" * 32))).get_body(["plain"])
    assert (part["Content-Transfer-Encoding"], part.get_content()) == (encoding, body)


def test_an_attachment_survives_storing_and_is_written_the_same_each_time():
    attachment = Attachment("R-42.pdf", "application/pdf", bytes(range(256)) * 9)
    email = an_email(attachments=(attachment,))
    mime = to_mime(email)
    assert to_mime(Email.thaw(email.freeze())) == mime
    message = parsed(mime)
    [part] = message.iter_attachments()
    assert (part.get_filename(), part.get_content_type(), part.get_content()) == attachment
    assert message.get_body(["html"]).get_content() == email.html


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        (" Ada@Example.ORG ", "Ada@example.org"),
        ("jo@faß.example", "jo@xn--fa-hia.example"),
        ("用户@例子.example", "用户@xn--fsqu00a.example"),
    ],
)
def test_an_international_domain_is_sent_in_ascii(typed, sent):
    assert render(to=(typed, "")).recipient.address == sent


@pytest.mark.parametrize("typed", ["ada", "a@x.example\r\nBcc: e", "a@x.example,b@y.example", "a@"])
def test_a_malformed_address_is_refused_without_being_quoted(typed):
    with pytest.raises(RenderError, match=r"^invalid_address$"):
        render(to=(typed, ""))


def test_the_closest_locale_of_the_type_is_used(tmp_path):
    files = folder("purchase.de", "Beleg") | folder("Purchase.de_CH", "Quittung") | folder("gift")
    renderer = own(tmp_path, files)
    subjects = [render(renderer, locale=tag).subject for tag in ("de-AT", " DE_ch ", "ja", None)]
    assert subjects == ["Beleg", "Quittung", render().subject, render().subject]
    assert render(renderer, message_type="gift", locale="de").subject == "Hello"
    with pytest.raises(RenderError, match="no_template"):
        render(renderer, message_type="refund")


def test_items_taxes_and_the_seller_are_printed(tmp_path):
    email = render(own(tmp_path, {}, **SELLER, support_email="help@shop.example"), "itemised")
    assert "- Tide tables, 2027: 40.00 EUR\n  2 × 20.00 · tax 7%\n" in email.text
    assert (
        "Total before tax: 1,097.56 EUR\nVAT 7%: 2.80 EUR\nVAT 19%: 200.94 EUR\n"
        "Total: 1,301.30 EUR\n"
    ) in email.text
    assert "Harbour Books GmbH\nKaistraße 12\n20457 Hamburg\nTax ID: DE123456789\n" in email.text
    facts = ["Brass sextant", "-42.44 EUR", "200.94 EUR", "DE123456789", "help@shop.example"]
    assert [fact for fact in facts if fact not in email.html] == []


def test_an_accepted_shortfall_shows_both_the_total_and_what_was_paid():
    expected = {"expected_total": "1301.30", "expected_asset": "EUR", "reason": Reason.OPERATOR}
    email = render(sample="itemised", received=[leg("1300", "EUR")], **expected)
    assert "Total: 1,301.30 EUR\nAmount paid: 1,300.00 EUR\n" in email.text
    assert "Amount paid" in email.html


def test_a_brand_has_its_own_sender_seller_and_templates(tmp_path_factory):
    theirs = tmp_path_factory.mktemp("tide")
    text = "{{ seller.name }}/{{ seller.tax_id }}"
    own(theirs, folder("purchase", "From {{ merchant }}", text), **SELLER)
    tide = {
        "email_from": "Tide <a@tide.example>",
        "seller_name": "Tide SA",
        "seller_address": "Brest",
    }
    brands = {"Tide": tide | {"templates_dir": theirs}, "outlet": {"merchant_name": "Outlet"}}
    defaults = SELLER | {"email_reply_to": "help@shop.example", "merchant_name": "Harbour"}
    renderer = own(tmp_path_factory.mktemp("default"), {}, brands=brands, **defaults)

    email = render(renderer, brand="tide")
    assert (email.subject, email.text, email.reply_to) == ("From Tide", "Tide SA/", None)
    assert (email.sender.address, email.message_id[-14:]) == ("a@tide.example", "@tide.example>")
    email = render(renderer, brand="outlet")
    assert email.text.startswith("Outlet\n") and "DE123456789" in email.text
    assert email.reply_to.address == "help@shop.example"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"seller_name": "Harbour Books GmbH"}, "SELLER_ADDRESS"),
        ({"brands": {"tide": {"seller_tax_id": "FR1"}}}, "SELLER_NAME"),
        ({"brands": {"tide": {"from": "a@tide.example"}}}, "brands.tide.from"),
    ],
)
def test_an_incomplete_seller_or_a_misspelt_brand_setting_is_refused(fields, complaint):
    with pytest.raises(ValueError, match=complaint):
        RenderingSettings(email_from=SENDER, **fields)


def test_a_file_saved_on_windows_gives_the_same_email(tmp_path_factory):
    files = folder(
        "purchase", "Für {{ order_id }}\n", "{{ totals[0].amount | grouped('.', ',') }}\n"
    )
    windows = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()}
    clean, saved = (render(own(tmp_path_factory.mktemp("own"), one)) for one in (files, windows))
    assert clean == saved
    assert (saved.subject, saved.text) == ("Für order-42", "15,70\n")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"purchase/subject.txt": "x"}, "purchase/ has no body.txt and no body.html"),
        ({"subject.txt": "x"}, "belong in a folder"),
        (folder("gift.de"), "needs a gift/ beside it"),
        (folder("my gift"), "must be named like"),
        (folder("gift", text="\n{% if %}"), "gift/body.txt, line 2"),
        (folder("gift", text="x{% if refunded %}{{ totl }}{% endif %}"), "no variable 'totl'"),
        (folder("gift", text="{{ legs[0].price }}"), "gift/body.txt.*price"),
        (folder("gift", text="{{ payer.lower() }}"), "'card' sample"),
        (folder("gift", html="{% include 'receipt.txt' %}"), "not escaped"),
        ({"de.po": 'msgid "Total"\nmsgstr "{sum}"'}, "de.po.*placeholder"),
        (folder("gift", subject=" \n"), "nothing comes out"),
        (folder("gift", text="Für".encode("cp1252")), "not UTF-8"),
    ],
)
def test_a_faulty_template_stops_start_up_and_is_named(tmp_path, files, cause):
    with pytest.raises(TemplateError, match=cause):
        own(tmp_path, files)


def test_a_template_that_fails_on_one_payment_does_not_quote_it(tmp_path):
    renderer = own(tmp_path, folder("gift", text="x{% if metadata %}{{ metadata.y }}{% endif %}"))
    with pytest.raises(RenderError, match=r"^template_error$"):
        render(renderer, message_type="gift", metadata={"note": "private"})


def test_every_variable_is_documented():
    page = (ROOT / "docs/reference/templates.md").read_text()
    assert [name for name in BUILTIN.variable_names if f"`{name}`" not in page] == []
