"""Compiles the tree engine's kernels as one small program, in a tenth of Numba's usual time.

Numba optimises each function, together with all that it calls, and makes machine code of it. In a
deep call graph most of that work is thrown away. Here only an entry is optimised. Its loops are
not unrolled, because most nodes have few rows.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import codegen, compiler

from shmtune import compiled


class _Program(codegen.JITCodeLibrary):
    """Is optimised once, when it holds every kernel that it calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = "internal"
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_interleaving = options.loop_vectorization = False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _Part(_Program):
    """Is only ever linked into a program."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        """The program does that."""

    def _finalize_final_module(self) -> None:
        """Keep the code for linking. Numba gets only the variables that it is about to set."""
        self._finalized = True
        names = [each.name for each in self._get_module_for_linking().global_variables]
        lines = [f'@"{name}" = common global ptr null' for name in names if "NumbaEnv" in name]
        self._final_module = binding.parse_assembly("\n".join(lines))
        super()._finalize_final_module()


def _pipeline(library: type[_Program]) -> type:
    class Pipeline(compiler.Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Pipeline


def _for_any_constant(dispatcher: Any) -> Any:
    """Stop Numba from compiling a kernel again for each constant that is passed to it."""
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(types.unliteral, args)), kws)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return _for_any_constant(
        compiled.kernel(function, forceinline=False, pipeline_class=_pipeline(_Part))
    )


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function into each of its callers."""
    return _for_any_constant(compiled.inlined(function, pipeline_class=_pipeline(_Part)))


def entry(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache it on disk."""
    return compiled.entry(function, pipeline_class=_pipeline(_Program))
