//! What a PyTorch job's tensors were for.

use crate::views::table::Table;
use crate::views::{Style, rows};
use memhook_common::units::{bytes, count};
use memhook_engine::query::{InStep, ModuleRow, TensorSummary};
use memhook_engine::run::Run;
use memhook_format::record::{Phase, Role};
use serde_json::{Value, json};
use std::io::{self, Write};

/// A module, and a role in it, is worth showing from this share of the whole.
const MIN_SHARE_PERCENT: u64 = 2;
const MAX_ROLES_OF_MODULE: usize = 3;

pub fn to_json(run: &Run, tensors: &TensorSummary) -> Value {
    let roles = |roles: &[(Role, u64)]| {
        Value::from_iter(
            roles.iter().map(|(role, bytes)| json!({"name": role.name(), "bytes": bytes})),
        )
    };
    let module =
        |it: &ModuleRow| json!({"name": it.name, "bytes": it.bytes, "roles": roles(&it.roles)});
    json!({
        "host": run.hosts[tensors.account.host],
        "device": tensors.account.device,
        "layer": tensors.account.layer_name,
        "process": tensors.process,
        "at": if tensors.is_at_failure { "oom" } else { "peak" },
        "step": tensors.in_step.filter(|it| it.number > 0 && !it.is_after).map(|it| it.number),
        "phase": tensors.in_step.map(|it| it.phase.name()),
        "step_count": tensors.step_count,
        "total_bytes": tensors.total_bytes,
        "inferred": tensors.is_inferred,
        "roles": roles(&tensors.roles),
        "modules": Value::from_iter(tensors.modules.iter().map(module)),
    })
}

/// "in the forward pass of step 2"
fn describe(InStep { number, phase, is_after }: InStep) -> String {
    let step = format!("step {}", count(number));
    match phase {
        _ if number == 0 => "before the first step".into(),
        _ if is_after => format!("after {step}, the last"),
        Phase::Forward | Phase::Backward => format!("in the {} pass of {step}", phase.name()),
        Phase::Optimizer => format!("in the optimizer's part of {step}"),
        Phase::Setup | Phase::Other => format!("in {step}, between its passes"),
    }
}

pub fn heading(run: &Run, tensors: &TensorSummary) -> String {
    let TensorSummary { account, total_bytes, .. } = tensors;
    let moment = if tensors.is_at_failure { "the failure" } else { "their peak" };
    let step = tensors.in_step.map(|it| format!(", {}", describe(it))).unwrap_or_default();
    let (host, inferred) = (run.host_prefix(account.host), rows::inferred(tensors.is_inferred));
    format!(
        "Tensors on {host}{} at {moment}{step}: {}{inferred}",
        account.device,
        bytes(*total_bytes)
    )
}

pub fn write(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    tensors: &TensorSummary,
    max_modules: usize,
) -> io::Result<()> {
    let total_bytes = &tensors.total_bytes;
    writeln!(out, "{}", style.heading(&heading(run, tensors)))?;
    let mut table = Table::new("rrl");
    for &(role, role_bytes) in &tensors.roles {
        let name = match role {
            Role::Optimizer if tensors.has_state_from_step_one => {
                "optimizer state, which appeared at the end of step 1"
            }
            Role::Optimizer => "optimizer state",
            _ => role.name(),
        };
        table.row([&bytes(role_bytes), &rows::share(role_bytes, *total_bytes), name]);
    }
    table.write(out)?;

    let is_notable = |part: u64, whole: u64| part >= whole / 100 * MIN_SHARE_PERCENT;
    let modules = tensors.modules.iter().filter(|it| is_notable(it.bytes, *total_bytes));
    let modules: Vec<_> = modules.take(max_modules).collect();
    if !modules.is_empty() {
        writeln!(out, "\n{}", style.heading("Largest modules then"))?;
        let mut table = Table::new("rrll");
        for module in modules {
            let roles = module.roles.iter().filter(|it| is_notable(it.1, module.bytes));
            let roles = roles.take(MAX_ROLES_OF_MODULE).map(|&(role, part)| {
                format!("{} {}", rows::share(part, module.bytes), role.name())
            });
            let share = rows::share(module.bytes, *total_bytes);
            table.row([
                bytes(module.bytes),
                share,
                module.name.clone(),
                roles.collect::<Vec<_>>().join(", "),
            ]);
        }
        table.write(out)?;
    }
    Ok(())
}
