"""Compiles a custom learner with checks for out-of-bounds indices and negative integer powers.

Numba's bounds check does not report a source line, so this extends its compiler through private
APIs. Built-in learners are not affected.
"""

import operator
from collections.abc import Iterator
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import numpy as np
from numba import types
from numba.core import cgutils, compiler, errors, event, ir, lowering, typed_passes
from numba.core.compiler_machinery import register_pass
from numba.extending import is_jitted

from avgrl.learners.custom.compile_cache import FingerprintCache, is_stale

_POWER_FUNCTIONS = (operator.pow, operator.ipow, pow, np.power)
_VIEW_FUNCTIONS = (
    "array.ravel",
    "array.reshape",
    "array.transpose",
    "array.view",
    np.asarray,
    np.ravel,
)
_GETITEM_OPS = ("getitem", "static_getitem")
_SETITEM_STATEMENTS = (ir.SetItem, ir.StaticSetItem)
_BORROWING_OPS = ("getattr", "build_tuple", "exhaust_iter", "iternext", "pair_first", "cast")
_CONTAINER_TYPES = (
    types.List | types.ListType | types.DictType | types.ClassInstanceType | types.StructRef
)

_hot_functions: WeakSet[Any] = WeakSet()
"""The Python functions that were decorated with `@hot`, whose `_nrt` option is overwritten."""


def clone_dispatcher(function: Any) -> Any:
    """Return an uncompiled dispatcher with the Python function and options of `function`."""
    options = dict(function.targetoptions)
    if function.py_func in _hot_functions:
        options["_nrt"] = False
    return type(function)(function.py_func, dict(function.locals), options)


def refresh_dispatcher(function: Any) -> None:
    """Enable the checks in `function`, and recompile it if a global that it embeds has changed."""
    if function._compiler.pipeline_class is _CheckingCompiler and is_stale(function):
        function.recompile()
    _enable_checks(function)


def install_compile_listener() -> Any:
    """Return a context that enables the checks in each function when it is first compiled.

    This covers functions that only the compiler resolves, such as the methods of a jitclass.
    """
    return event.install_listener("numba:compile", _CompileListener())


def _enable_checks(function: Any) -> None:
    """Modify the dispatcher `function` in place, unless it belongs to avgrl or Numba.

    Call this for its callees first.
    """
    package = str(function.py_func.__module__).partition(".")[0]
    if package in ("avgrl", "numba") or function._compiler.pipeline_class is _CheckingCompiler:
        return
    if function.targetoptions.get("_nrt") is False:
        _hot_functions.add(function.py_func)
    # Callees inherit `_nrt`, and even Numba's `max` of an array allocates.
    function.targetoptions.update(boundscheck=True, _nrt=True)
    function._compiler.pipeline_class = _CheckingCompiler
    function._cache = FingerprintCache(function)
    function.recompile()


class _CompileListener(event.Listener):  # type: ignore[misc]
    def on_start(self, compile_event: Any) -> None:
        function = compile_event.data["dispatcher"]
        # Functions that Numba generates have no module.
        if is_jitted(function) and not function.signatures and function.py_func.__module__:
            _enable_checks(function)

    def on_end(self, compile_event: Any) -> None:
        pass


class _CheckingCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        # Numba numbers symbols from 1 in each process, so cached symbols could collide.
        self.state.func_id.unique_id = uuid4().int
        [pipeline] = super().define_pipelines()
        pipeline.passes = [
            (_CheckingPass if pass_class is typed_passes.NativeLowering else pass_class, label)
            for pass_class, label in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


class _CheckingLowerer(lowering.Lower):  # type: ignore[misc]
    context: Any

    def init(self) -> None:
        super().init()
        self.typed_ir = _TypedIR(self.func_ir, self.fndesc.typemap, self.context)

    def lower_function_body(self) -> Any:
        wrapper_context = self.context  # the CPython wrapper always counts references
        self.context = wrapper_context.subtarget(enable_nrt=self.metadata["uses_refcounts"])
        entry_block = super().lower_function_body()
        self.context = wrapper_context
        return entry_block

    def lower_inst(self, statement: Any) -> None:
        expression = _get_expression(statement)
        if isinstance(statement, _SETITEM_STATEMENTS):
            self._lower_subscript(statement, statement.target, _get_index_variable(statement))
        elif expression and expression.op in _GETITEM_OPS:
            self._lower_subscript(statement, expression.value, _get_index_variable(expression))
        elif isinstance(statement, ir.SetAttr) and self.typed_ir.has_type(
            statement.target, types.BaseTuple
        ):
            # Numba's error for this has no location.
            raise errors.TypingError(f"cannot set a field of a tuple: {statement.attr}", self.loc)
        else:
            if expression and self.typed_ir.get_callee(expression) in _POWER_FUNCTIONS:
                self._check_exponent(expression)
            super().lower_inst(statement)

    def _lower_subscript(self, statement: Any, container: Any, index: Any) -> None:
        blocks, container_type = self.builder.function.blocks, self.typeof(container.name)
        previous_block_count = len(blocks)
        if isinstance(container_type, types.NumpyFlatType):  # Numba does not check it
            make_helper = self.context.make_helper
            iterator = make_helper(self.builder, container_type, self.loadvar(container.name))
            size = make_helper(self.builder, container_type.array_type, iterator.array).nitems
            cgutils.do_boundscheck(self.context, self.builder, self._load_integer(index), size)
        super().lower_inst(statement)

        error_type: type[LookupError] = IndexError
        cause = "an index is out of bounds"
        is_assignment = isinstance(statement, _SETITEM_STATEMENTS)
        if isinstance(container_type, types.DictType):
            error_type, cause = KeyError, "a key is missing"
        elif is_assignment and self.typed_ir.has_type(statement.value, types.Array):
            cause += ", or the assigned array has another shape,"
        # Every return in the blocks of a subscript is an error path.
        for block in blocks[previous_block_count:]:
            if block.is_terminated and block.terminator.opname == "ret":
                with self.builder.goto_block(block):
                    message = f"{cause} in {self.fndesc.qualname}"
                    self.set_exception(error_type, (message,), self.loc)

    def _check_exponent(self, expression: Any) -> None:
        operands = expression.args if expression.op == "call" else [expression.lhs, expression.rhs]
        if all(self.typed_ir.has_type(operand, types.Integer) for operand in operands):
            is_negative = cgutils.is_neg_int(self.builder, self._load_integer(operands[1]))
            with cgutils.if_unlikely(self.builder, is_negative):
                message = (
                    "an integer to a negative power is 0 in compiled code: write float(t) ** -1"
                )
                self.return_exception(ValueError, (message,), self.loc)

    def _load_integer(self, variable: Any) -> Any:
        value, value_type = self.loadvar(variable.name), self.typeof(variable.name)
        return self.context.cast(self.builder, value, value_type, types.intp)


@register_pass(mutates_CFG=True, analysis_only=False)
class _CheckingPass(typed_passes.NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "avgrl_lowering", _CheckingLowerer

    def run_pass(self, state: Any) -> Any:
        typed_ir = _TypedIR(state.func_ir, state.typemap, state.targetctx)
        is_hot = state.func_id.func in _hot_functions
        if is_hot and (allocation := next(typed_ir.iterate_allocations(), None)):
            raise errors.TypingError(
                "a @hot function cannot allocate: create the array in start and store it in the "
                "agent state, or move this line to a helper decorated with @cold",
                allocation.loc,
            )
        # Reference counting around each check would triple the time of a step.
        state.metadata["uses_refcounts"] = typed_ir.has_owned_references()
        try:
            return super().run_pass(state)
        except errors.NumbaRuntimeError:  # one of Numba's operations requires reference counting
            state.metadata["uses_refcounts"] = True
            return super().run_pass(state)


class _TypedIR:
    """Queries on the Numba IR `function_ir`, with the inferred types in `typemap`."""

    def __init__(self, function_ir: Any, typemap: Any, context: Any) -> None:
        blocks = function_ir.blocks.values()
        self._statements = [statement for block in blocks for statement in block.body]
        self._typemap, self._data_models = typemap, context.data_model_manager

    def has_type(self, variable: Any, type_classes: Any) -> bool:
        return isinstance(self._typemap[variable.name], type_classes)

    def get_callee(self, expression: Any) -> Any:
        """Return the function or binary operator that `expression` applies, or None."""
        if expression.op == "call":
            return getattr(self._typemap[expression.func.name], "typing_key", None)
        return expression.fn if expression.op in ("binop", "inplace_binop") else None

    def iterate_allocations(self) -> Iterator[Any]:
        """Yield each expression that allocates an array or a list, except calls of helpers."""
        for statement in filter(_get_expression, self._statements):
            if self.has_type(statement.target, types.Array | types.List):
                expression = statement.value
                if expression.op in ("arrayexpr", "binop", "unary", "build_list") or (
                    expression.op == "call"
                    and not self.has_type(expression.func, types.Dispatcher)
                    and self.get_callee(expression) not in _VIEW_FUNCTIONS
                ):
                    yield expression

    def has_owned_references(self) -> bool:
        """Return False if all references are borrowed from the caller, and none escapes."""
        return any(map(self._is_owning_statement, self._statements))

    def _is_owning_statement(self, statement: Any) -> bool:
        if isinstance(statement, (*_SETITEM_STATEMENTS, ir.SetAttr, ir.Return)):
            return self._is_refcounted(statement.value)
        expression = _get_expression(statement)
        if not expression or not self._is_refcounted(statement.target):
            return False
        if any(self.has_type(operand, _CONTAINER_TYPES) for operand in expression.list_vars()):
            return True  # the container may release the element
        if expression.op in _GETITEM_OPS:
            return self._is_refcounted(_get_index_variable(expression))  # fancy indexing copies
        if expression.op in _BORROWING_OPS:
            return False
        calls_helper = expression.op == "call" and self.has_type(expression.func, types.Dispatcher)
        return calls_helper or not self.has_type(statement.target, types.IteratorType)

    def _is_refcounted(self, variable: Any) -> bool:
        if not variable:
            return False
        return bool(self._data_models[self._typemap[variable.name]].contains_nrt_meminfo())


def _get_expression(statement: Any) -> Any:
    """Return the expression that `statement` assigns, or None."""
    has_expression = isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr)
    return statement.value if has_expression else None


def _get_index_variable(subscript: Any) -> Any:
    """Return the index variable of `subscript`, which is in `index_var` if it is static."""
    return subscript.index if isinstance(subscript.index, ir.Var) else subscript.index_var
