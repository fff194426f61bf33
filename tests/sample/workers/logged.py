import logging

from fractor_django import Retry, Worker, Workflow, job

logger = logging.getLogger("tests.logged")


class Chatty(Worker):
    retry = Retry(attempts=2, delay=0)

    def process(self, work):
        logger.warning("hello")
        raise KeyError("lost")


class ChattyFlow(Workflow):
    talk = job(Chatty, input=lambda ctx: None)
