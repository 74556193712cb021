"""Addresses with a login in them."""

import re
from urllib.parse import quote


def with_login_encoded(url: str) -> str:
    """Percent-encodes a password that was pasted as it is."""
    scheme, separator, rest = url.partition("://")
    login = re.fullmatch(r"(?s)([^:/?]*):(.*)@([^@]*)", rest)
    at_in_query = re.match(r"([^@/]*@)?[\w.,\[\]-]*(:\d+)?(/[^@?]*)?\?\w+=[^@]*@", rest)
    if not login or at_in_query:
        return url
    user, password, place = login.groups()
    # Someone who has left such characters as they are has not encoded a % either.
    encoded = not re.search(r"[@/ ]|%(?![0-9A-Fa-f]{2})", password)
    password = quote(password, "%" if encoded else "")
    return f"{scheme}{separator}{quote(user, '%')}:{password}@{place}"
