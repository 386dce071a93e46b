"""Send numbered requests over connections that are kept alive, and check each answer."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from tests.soak.traffic import case
from tests.support.servers import Reply

CONNECTIONS = 16


class SoakError(Exception):
    pass


class Connection(HTTPConnection):
    def __init__(self, url):
        address = urlsplit(url)
        super().__init__(address.netloc, timeout=60)
        self.path, self.reply = address.path, None

    def post(self, body, content_type, accept, headers):
        self.reply = None
        self.request("POST", self.path, body, {"Content-Type": content_type, "Accept": accept, **headers})
        reply = self.getresponse()
        self.reply = Reply(reply.status, reply.headers, reply.read())
        return self.reply

    def check(self, number):
        """The status of the right answer to request `number`. Any other answer, or none, raises."""
        sent = case(number)
        try:
            sent.check(self)
        except Exception as error:
            found = f"{self.reply.status} {self.reply.body[:500]!r}" if self.reply else repr(error)
            expected = f"{sent.error or sent.value}"[:500]
            raise SoakError(f"request {number}: expected {expected}, found {found}") from error
        return self.reply.status


def send(url, numbers, deadline):
    """How many answers had each status. The first wrong one stops every connection."""
    failures = []

    def work(share):
        statuses = Counter()
        with closing(Connection(url)) as connection:
            for number in share:
                if time.monotonic() > deadline:
                    failures.append(SoakError(f"out of time at request {number}"))
                if failures:
                    break
                try:
                    statuses[connection.check(number)] += 1
                except SoakError as error:
                    failures.append(error)
        return statuses

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        try:
            shares = (numbers[start::CONNECTIONS] for start in range(CONNECTIONS))
            statuses = sum(pool.map(work, shares), Counter())
        except KeyboardInterrupt as interrupt:
            failures.append(interrupt)
    if failures:
        raise failures[0]
    return statuses


def await_service(url, number, deadline):
    """Repeat one request until it is answered. Meanwhile there may be a 5xx or no reply, but no wrong one."""
    while True:
        with closing(Connection(url)) as connection:
            try:
                connection.check(number)
                return
            except SoakError as error:
                reply = connection.reply
                is_down = (
                    reply.status >= 500 if reply else isinstance(error.__cause__, OSError | HTTPException)
                )
                if not is_down or time.monotonic() > deadline:
                    raise
        time.sleep(0.2)
