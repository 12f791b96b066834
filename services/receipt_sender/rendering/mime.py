"""Writes an email as RFC 5322 bytes, the same bytes each time.

This uses the standard library's `Message` class. Its newer `EmailMessage` takes three times
the CPU, which would double the cost of a receipt.
"""

import binascii
from email.header import Header
from email.message import Message
from email.mime.application import MIMEApplication
from email.policy import Compat32
from email.utils import format_datetime, quote

from receipt_sender.domain.addresses import one_line
from receipt_sender.domain.email import Attachment, Email, Mailbox

# RFC 3834: out-of-office replies would otherwise arrive among the bounces.
AUTOMATIC_HEADERS = {"Auto-Submitted": "auto-generated"}
# RFC 5322 allows 998. This leaves room for a server that rewrites links or adds a dot.
_MAX_LINE_LENGTH = 500


class _Unfolded(Compat32):
    def fold_binary(self, name: str, value: str) -> bytes:
        """The library would split a plain value into words, only to join them again."""
        if value.isascii() and value.isprintable():
            return f"{name}: {value}{self.linesep}".encode()
        return super().fold_binary(name, value)


_POLICY = _Unfolded(linesep="\r\n", max_line_length=None)


def to_mime(email: Email) -> bytes:
    """Seven-bit throughout, unless the recipient's local part itself is not ASCII."""
    # Text that holds "=_" is encoded, and no encoding can hold it, so none can end a part early.
    bodies = [_text_part(email.text, "plain"), _text_part(email.html, "html")]
    message = _multipart("alternative", f"=_a{email.attempt_id}", bodies)
    if email.attachments:
        parts = [message, *map(_attachment_part, email.attachments)]
        message = _multipart("mixed", f"=_m{email.attempt_id}", parts)
    message["MIME-Version"] = "1.0"
    message["From"] = _mailbox(email.sender)
    message["To"] = _mailbox(email.recipient)
    if email.reply_to:
        message["Reply-To"] = _mailbox(email.reply_to)
    subject = one_line(email.subject)
    message["Subject"] = subject if _is_plain(subject) else _encoded(subject)
    message["Date"] = format_datetime(email.date)
    message["Message-ID"] = email.message_id
    for name, value in AUTOMATIC_HEADERS.items():
        message[name] = value
    return message.as_bytes(policy=_POLICY)


def _multipart(subtype: str, boundary: str, parts: list[Message]) -> Message:
    """`MIMEMultipart` would write this header, parse it, and write it again."""
    message = Message()
    message["Content-Type"] = f'multipart/{subtype}; boundary="{boundary}"'
    message.set_payload([*parts])
    return message


def _text_part(content: str, subtype: str) -> Message:
    part = Message()
    part["Content-Type"] = f'text/{subtype}; charset="utf-8"'
    text = content.replace("\r\n", "\n").replace("\r", "\n")
    as_it_is = _needs_no_encoding(text)
    part["Content-Transfer-Encoding"] = "7bit" if as_it_is else "quoted-printable"
    part.set_payload(text if as_it_is else _quoted_printable(text))
    return part


def _needs_no_encoding(text: str) -> bool:
    if not text.isascii() or "\0" in text or "=_" in text:
        return False
    return max(map(len, text.split("\n"))) <= _MAX_LINE_LENGTH


def _quoted_printable(text: str) -> str:
    """`MIMEText` would do the same with an encoder written in Python, which is far slower."""
    encoded = binascii.b2a_qp(text.encode()).decode()
    # It escapes a line's last space or tab too late to keep the line within 76 characters.
    return encoded.replace("=20\n", "=\n=20\n").replace("=09\n", "=\n=09\n")


def _attachment_part(attachment: Attachment) -> MIMEApplication:
    part = MIMEApplication(attachment.content)
    part.set_type(attachment.content_type)
    del part["MIME-Version"]
    part.add_header("Content-Disposition", "attachment", filename=attachment.filename)
    return part


def _mailbox(mailbox: Mailbox) -> str:
    # The library writes surrogate escapes as raw bytes, which is how RFC 6532 wants an address.
    address = mailbox.address.encode().decode("ascii", "surrogateescape")
    if not (name := one_line(mailbox.name)):
        return address
    if _is_plain(name):
        return f'"{quote(name)}" <{address}>'
    return f"{_encoded(name)}\r\n <{address}>"


def _is_plain(text: str) -> bool:
    # A mail client would decode text that merely looks like an encoded word.
    return text.isascii() and "=?" not in text


def _encoded(text: str) -> str:
    # The longest header name is used, so that every first line keeps to RFC 2047's 76 characters.
    return Header(text, "utf-8", 76, header_name="Reply-To").encode(linesep="\r\n")
