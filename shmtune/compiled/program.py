"""Compiles an entry and its kernels as one program, in a fraction of Numba's usual time.

Numba optimises each function, together with all that it calls, and makes machine code of it. In a
deep call graph most of that work is thrown away. Here only an entry is optimised.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler


class Program(codegen.JITCodeLibrary):
    """Is optimised once, when it holds every kernel that it calls."""

    long_loops = True

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = "internal"
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_interleaving = self.long_loops
        options.loop_vectorization = self.long_loops
        builder = binding.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class ShortLoops(Program):
    """Leaves its loops as they are written."""

    long_loops = False


class Part(Program):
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
        # Numba 0.61's LLVM has no `ptr`, and later ones read `i8*` as that.
        lines = [f'@"{name}" = common global i8* null' for name in names if "NumbaEnv" in name]
        self._final_module = binding.parse_assembly("\n".join(lines))
        super()._finalize_final_module()


def pipeline(library: type[Program]) -> type:
    """Return a compiler for Numba that puts a function into this kind of library."""

    class Pipeline(compiler.Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Pipeline
