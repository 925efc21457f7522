"""Before any training, the chief finds every task and checks that they all agree.

Each task listens on its own port, which it then hands to TensorFlow. The chief's connection stays
open for the whole job.
"""

import errno
import socket
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from nightgate_core.errors import InputError, NightgateError
from nightgate_training.cluster.link import LinkLost, TaskLink
from nightgate_training.planning.cluster_layout import ClusterLayout, Task
from nightgate_training.planning.plan import Failure, Hello
from nightgate_training.progress import say

_ANSWER_SECONDS = 5
_RETRY_SECONDS = 0.2
_ABSENT_ADVICE = (
    "Check that it was started, that the address is right and that no firewall is in the way. "
    "--startup-timeout allows more time."
)


def meet_peers(
    layout: ClusterLayout, facts: Mapping[str, str], timeout_seconds: float
) -> dict[Task, TaskLink]:
    """Connects the chief to every other task. If it fails, those that did answer are told why."""
    deadline = time.monotonic() + timeout_seconds
    links: dict[Task, TaskLink] = {}
    faults: list[NightgateError] = []

    def meet(task: Task) -> None:
        nonlocal deadline
        # What the task itself said outlasts the refusals that follow once it has given up.
        problem, its_own_account = "does not answer", ""
        while time.monotonic() < deadline:
            try:
                link = TaskLink(socket.create_connection(task.endpoint, _ANSWER_SECONDS))
            except OSError as error:
                problem = f"cannot be reached ({error.strerror or error})"
            else:
                link.connection.settimeout(2 * _ANSWER_SECONDS)
                link.send(Hello(layout.chief, dict(facts)))
                try:
                    answer = link.receive()
                except LinkLost as lost:
                    problem = str(lost)
                    link.close()
                else:
                    if isinstance(answer, Failure):  # It cannot call back yet.
                        its_own_account = answer.text
                        link.close()
                        time.sleep(_RETRY_SECONDS)
                        continue
                    links[task] = link
                    if fault := _disagreement(task, facts, answer):
                        faults.append(InputError(fault))
                        deadline = min(deadline, time.monotonic() + _ANSWER_SECONDS)
                    return
            time.sleep(_RETRY_SECONDS)
        problem = its_own_account or problem
        message = f"After {timeout_seconds:g} s, {task} still {problem}. {_ABSENT_ADVICE}"
        faults.append(NightgateError(message))

    with _listen(layout.chief):
        say(f"This is {layout.chief}. Waiting for the other {len(layout.tasks) - 1} task(s).")
        pool = ThreadPoolExecutor(len(layout.tasks))
        try:
            list(pool.map(meet, layout.tasks[1:]))
        finally:
            deadline = 0  # An interrupted chief does not wait for the rest.
            pool.shutdown()
    if not faults:
        return links
    faults = [fault for fault in faults if isinstance(fault, InputError)] or faults
    error = type(faults[0])(" ".join(dict.fromkeys(map(str, faults))))
    for link in links.values():
        link.send(Failure(str(error), "input" if isinstance(error, InputError) else "cluster"))
        link.close()
    raise error


def await_chief(
    layout: ClusterLayout, task: Task, facts: Mapping[str, str], timeout_seconds: float
) -> TaskLink:
    """Waits on this task's port until the chief calls, and can be called back."""
    deadline = time.monotonic() + timeout_seconds
    problem = f"{layout.chief} has not called {task}"
    with _listen(task) as listener:
        say(f"This is {task}. Waiting for {layout.chief}.")
        while (left := deadline - time.monotonic()) > 0:
            listener.settimeout(left)
            try:
                link = TaskLink(listener.accept()[0])
            except TimeoutError:
                break
            link.connection.settimeout(_ANSWER_SECONDS)
            try:
                is_chief = isinstance(link.receive(), Hello)
            except LinkLost:  # Such as a port scan or a health probe.
                is_chief = False
            if is_chief:
                if not (fault := _unreachable(layout.chief)):
                    link.send(Hello(task, dict(facts)))
                    return link
                # A new host's name can take a while to reach DNS, so the chief will call again.
                problem = f"{task} {fault}"
                link.send(Failure(fault, "cluster"))
            link.close()
    raise NightgateError(f"After {timeout_seconds:g} s, {problem}. {_ABSENT_ADVICE}")


def _listen(task: Task) -> socket.socket:
    """Listens on every address, as TensorFlow does, unless the task's own is a loopback one."""
    host, port = task.endpoint
    is_loopback = host == "localhost" or host.startswith("127.")
    both = not is_loopback and socket.has_dualstack_ipv6()
    try:
        return socket.create_server(
            (host if is_loopback else "", port),
            family=socket.AF_INET6 if both else socket.AF_INET,
            backlog=4096,
            dualstack_ipv6=both,
        )
    except OSError as error:
        advice = ""
        if error.errno == errno.EADDRINUSE:
            advice = " An earlier run may still hold it: end that process, or use another port."
        reason = "it is in use" if advice else error.strerror
        raise NightgateError(f"{task} cannot listen on port {port}: {reason}.{advice}") from error


def _unreachable(chief: Task) -> str | None:
    try:
        socket.create_connection(chief.endpoint, _ANSWER_SECONDS).close()
    except OSError as error:
        return f"cannot reach {chief} ({error.strerror or error})"
    return None


def _disagreement(task: Task, ours: Mapping[str, str], answer: object) -> str | None:
    if not isinstance(answer, Hello):
        return f"{task} is not waiting for a job."
    if (answer.task.job, answer.task.index) != (task.job, task.index):
        return (
            f"The process at the address of {task} says that it is {answer.task}. "
            "Give each host its own job and index."
        )
    differences = [
        f"{topic} is {theirs} there and {ours[topic]} on the chief"
        for topic, theirs in answer.facts.items()
        if ours.get(topic, theirs) != theirs
    ]
    if differences:
        return f"{task} disagrees: {'; '.join(differences)}. Start every task alike."
    return None
