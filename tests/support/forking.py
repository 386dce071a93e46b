"""User code that forks. Each child must end with the status that Python would give it, and do no more."""

FORK = """
import multiprocessing, os, sys

def fork(how):
    '''The child's exit status. Only a child that goes on gets None.'''
    if how == "pool":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(abs, [-7])
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if how == "exit":
        sys.exit(3)
    if how == "raise":
        raise ValueError("in the child")
"""
STATUSES = {"exit": 3, "raise": 1, "return": 0, "pool": 7}

# A body is [number, place, how], and its reply is [number, the child's status].
HOOKS = f"""{FORK}
import json
fork("return")

def at(place, data):
    return [data[0], fork(data[2])] if data[1] == place else data

def model_fn(model_dir):
    fork("exit"), fork("raise"), fork("return")

def input_fn(body, content_type):
    return at("input_fn", json.loads(body))

def predict_fn(data, model):
    return at("predict_fn", data)

def output_fn(data, accept):
    if data[1] == "generator":
        return (json.dumps(at("generator", data)) for _ in range(1))
    return json.dumps(at("output_fn", data))
"""
PLACES = ("input_fn", "predict_fn", "output_fn", "generator")
