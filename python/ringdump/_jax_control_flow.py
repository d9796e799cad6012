"""Mark the taps that JAX's transforms of cond, while and scan would run at other times than the source says.

A tap cannot see what is around it. So a few of JAX's rules get a wrapper, which marks the taps in their bodies and then
calls the rule. A body without taps is passed on as it is. If marking fails, the rule gets the unmarked body.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax._src.interpreters.partial_eval import partial_eval_jaxpr_nounits
from jax._src.lax.control_flow import loops
from jax.extend.core import ClosedJaxpr, Jaxpr, primitives
from jax.interpreters import batching, partial_eval

from ringdump._guard import guard
from ringdump._jax_arrivals import Site, lose_unknown_taps

_Rule = Callable[..., Any]


def _change_sites(item: Any, change: Callable[[Site], Site]) -> Any:
    """Change each site within a jaxpr or an equation's parameters. What holds no changed site stays the same object."""
    if isinstance(item, Site):
        return change(item)
    if isinstance(item, ClosedJaxpr):
        jaxpr = _change_sites(item.jaxpr, change)
        return item if jaxpr is item.jaxpr else item.replace(jaxpr=jaxpr)
    if isinstance(item, Jaxpr) and item.effects:
        old = tuple(equation.params for equation in item.eqns)
        if (new := _change_sites(old, change)) is not old:
            return item.replace(eqns=[eqn.replace(params=params) for eqn, params in zip(item.eqns, new, strict=True)])
    elif type(item) is dict:
        old = tuple(item.values())
        if (new := _change_sites(old, change)) is not old:
            return dict(zip(item, new, strict=True))
    elif type(item) is tuple:
        new = tuple(_change_sites(part, change) for part in item)
        if any(after is not before for after, before in zip(new, item, strict=True)):
            return new
    return item


def _mark(item: Any, **marks: Any) -> Any:
    return _change_sites(item, functools.partial(dataclasses.replace, **marks))


def _mark_branches(dims: Any, params: dict[str, Any]) -> Any:
    if dims[0] is None or "branches_platforms" in params:  # The whole batch takes one branch.
        return params
    return _mark(params, skip_reason="under vmap, a branch also runs on the rows that do not take it: tap its result")


def _mark_uneven_loop(rule: _Rule, axis: Any, arguments: Any, dims: Any, params: dict[str, Any]) -> Any:
    marked = _mark(params, skip_reason="under vmap, a loop also runs on the rows that have left it: tap its result")
    if marked is params:
        return params
    batched = jax.make_jaxpr(lambda *values: rule(axis, values, dims, **params)[0])(*arguments)
    (loop,) = [equation for equation in batched.eqns if equation.primitive is primitives.while_p]
    has_a_condition_for_each_row = loop.params["cond_jaxpr"].out_avals[0].ndim > 0
    return marked if has_a_condition_for_each_row else params


def _mark_invariants(body: Any, constant_count: int) -> Any:
    """JAX moves out of a scan whatever it can compute from the constants alone. This asks it what that is."""
    distinct = _mark(body)  # Two calls of one function share their sites.
    if distinct is body:
        return body
    varies = [number >= constant_count for number in range(len(body.in_avals))]
    hoisted: set[Site] = set()

    def note(site: Site) -> Site:
        hoisted.add(site)
        return site

    _change_sites(partial_eval_jaxpr_nounits(distinct, varies, instantiate=True)[0], note)
    return _change_sites(distinct, lambda site: dataclasses.replace(site, is_hoisted=True) if site in hoisted else site)


def _mark_scan(scan: Any) -> Any:
    body = _mark_invariants(scan.params["jaxpr"], scan.params["num_consts"])
    return scan if body is scan.params["jaxpr"] else scan.replace(params=scan.params | {"jaxpr": body})


def _mark_repeat(loop: Any) -> Any:
    return loop.replace(params=_mark(loop.params, is_repeat=True))


def _batch_cond(rule: _Rule, axis: Any, arguments: Any, dims: Any, /, **params: Any) -> Any:
    return rule(axis, arguments, dims, **guard(lose_unknown_taps, _mark_branches, dims, params) or params)


def _batch_while(rule: _Rule, axis: Any, arguments: Any, dims: Any, /, **params: Any) -> Any:
    marked = guard(lose_unknown_taps, _mark_uneven_loop, rule, axis, arguments, dims, params)
    return rule(axis, arguments, dims, **marked or params)


def _hoist_from_scan(rule: _Rule, body: Any, constants: Any, /, *others: Any) -> Any:
    return rule(guard(lose_unknown_taps, _mark_invariants, body, len(constants)) or body, constants, *others)


def _checkpoint_scan(rule: _Rule, policy: Any, unknown: Any, instantiated: Any, scan: Any, /) -> Any:
    return rule(policy, unknown, instantiated, guard(lose_unknown_taps, _mark_scan, scan) or scan)


def _checkpoint_while(rule: _Rule, /, *arguments: Any) -> Any:
    """A checkpoint leaves effects out of what it computes again, except in a while loop."""
    forward, again, *others = rule(*arguments)
    return forward, guard(lose_unknown_taps, _mark_repeat, again) or again, *others


@functools.cache
def install() -> None:
    for rules, key, wrapper in (
        (batching.fancy_primitive_batchers, primitives.cond_p, _batch_cond),
        (batching.fancy_primitive_batchers, primitives.while_p, _batch_while),
        (partial_eval.partial_eval_jaxpr_custom_rules, primitives.scan_p, _checkpoint_scan),
        (partial_eval.partial_eval_jaxpr_custom_rules, primitives.while_p, _checkpoint_while),
        (vars(loops), "_scan_known_hoisting", _hoist_from_scan),
    ):
        if getattr(rules[key], "func", None) is not wrapper:  # An earlier try may have failed halfway.
            rules[key] = functools.partial(wrapper, rules[key])
