//! Kernel time by kernel, and by each of the things that kernels have in common.

use anyhow::Result;
use gpuwhy_analysis::base::durations::Durations;
use gpuwhy_analysis::index::operators;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::stats::kernel_groups::{self, FamilyRow, KernelModuleRow, LibraryRow, OperatorRow};
use gpuwhy_analysis::stats::kernels::{KernelRow, kernels};
use gpuwhy_analysis::stats::sources::{self, KernelSourceRow, SourceLine};

use super::common::{self, after_durations};
use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::note::Hint;
use crate::rows::Rows;

inventory::submit!(
    Table::new("kernels", "Time by kernel", KernelRow::columns, Source::Trace(Clocks::AsRecorded, rows))
        .aliases(&["cuda_gpu_kern_sum", "gpukernsum"])
);

columns!(KernelRow {
    /// The kernel's whole name, demangled
    name: Text,
    /// Its name in tables, which no other kernel of the trace has
    short_name: ShortName "Kernel",
    /// The kind of work, such as `gemm` or `attention`
    family: Text "Family",
    /// Null for a name that no library claims
    library: Text "Library",
    durations: {Durations},
});

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    // On a narrow terminal the kernel's name needs the room more.
    Ok(Rows::new(kernels(scope), |c| {
        after_durations(&[c.library.from_width(140), c.family.from_width(120), c.short_name])
    }))
}

inventory::submit!(
    Table::new(
        "kernels",
        "Kernel time by the kind of work, such as gemm or attention",
        FamilyRow::columns,
        Source::Trace(Clocks::AsRecorded, by_family)
    )
    .by("family")
);

columns!(FamilyRow {
    /// The kind of work
    family: Name "Family",
    durations: {Durations},
});

fn by_family<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    Ok(Rows::new(kernel_groups::by_family(scope), |c| after_durations(&[c.family])))
}

inventory::submit!(
    Table::new(
        "kernels",
        "Kernel time by the library that the name belongs to",
        LibraryRow::columns,
        Source::Trace(Clocks::AsRecorded, by_library)
    )
    .by("library")
);

columns!(LibraryRow {
    /// `unknown` for names that no library claims
    library: Name "Library",
    durations: {Durations},
});

fn by_library<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    Ok(Rows::new(kernel_groups::by_library(scope), |c| after_durations(&[c.library])))
}

inventory::submit!(
    Table::new(
        "kernels",
        "Kernel time by the framework's innermost operator around the launch",
        OperatorRow::columns,
        Source::Trace(Clocks::AsRecorded, by_operator)
    )
    .by("operator")
);

columns!(OperatorRow {
    /// Such as `aten::mm`; `unknown` for kernels outside any
    operator: Name "Operator",
    durations: {Durations},
});

fn by_operator<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    let message = "this trace has no operators; `gpuwhy run` records PyTorch's, as does torch.profiler";
    let hint = (!operators::any(scope.trace)).then(|| Hint::NotRecorded.with(message));
    Ok(Rows::new(kernel_groups::by_operator(scope), |c| after_durations(&[c.operator])).noting(hint))
}

inventory::submit!(
    Table::new(
        "kernels",
        "Kernel time by the class of the innermost nn.Module, forward and backward",
        KernelModuleRow::columns,
        Source::Trace(Clocks::AsRecorded, by_module)
    )
    .by("module")
);

columns!(KernelModuleRow {
    /// Such as `Linear`; `unknown` for kernels outside any
    module: Name "Module",
    durations: {Durations},
});

fn by_module<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    Ok(Rows::new(kernel_groups::by_module(scope), |c| after_durations(&[c.module]))
        .noting(super::modules::missing(scope)))
}

inventory::submit!(
    Table::new(
        "kernels",
        "Kernel time by the line of your code that launched it",
        KernelSourceRow::columns,
        Source::Trace(Clocks::AsRecorded, by_source)
    )
    .by("source")
);

columns!(KernelSourceRow<'_> {
    line: {SourceLine<'static>},
    durations: {Durations},
});

fn by_source<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    let found = sources::kernels(scope);
    let hint = common::source_hint(scope, found.iter().map(|row| (&row.line, &row.durations)));
    Ok(Rows::new(found, |_| common::by_source(None)).noting(hint))
}
