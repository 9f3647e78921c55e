//! The driver's version, its error texts, and lookup by name.

use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, require, valid};
use crate::{facade, machine, notes};

const PER_THREAD_DEFAULT_STREAM: usize = 2;
const FOUND: u32 = 0;
const NO_SUCH_SYMBOL: u32 = 1;
const VERSION_NOT_SUFFICIENT: u32 = 2;

struct Function {
    symbol: &'static str,
    since: u32,
    twin_suffix: &'static str,
}

impl Function {
    fn base_name(&self) -> &'static str {
        self.symbol.split_once("_v").map_or(self.symbol, |(base, _)| base)
    }

    fn twin(&self) -> String {
        [self.symbol, self.twin_suffix].concat()
    }
}

/// Those that this driver has. The versions of one function are in ascending order.
fn functions() -> impl Iterator<Item = Function> {
    let newest = machine::driver_version();
    let rows = include_str!("functions.txt").lines().filter(|line| !line.starts_with('#'));
    rows.filter_map(move |row| {
        let mut words = row.split(' ');
        let (symbol, since) = (words.next()?, words.next()?.parse().ok()?);
        (since <= newest).then(|| Function {
            symbol,
            since,
            twin_suffix: words.next().unwrap_or(""),
        })
    })
}

pub fn symbols() -> Vec<String> {
    let mut all: Vec<_> = functions().flat_map(|it| [it.symbol.into(), it.twin()]).collect();
    all.dedup();
    all
}

fn look_up(name: Ptr<u8>, out: Ptr<usize>, version: u32, flags: usize, status: Ptr<u32>) -> Result {
    valid(flags <= PER_THREAD_DEFAULT_STREAM)?;
    let name = name.text()?;
    let versions: Vec<_> = functions().filter(|function| function.base_name() == name).collect();
    let address = versions.iter().rfind(|function| function.since <= version).map(|function| {
        let is_twin = flags == PER_THREAD_DEFAULT_STREAM;
        let symbol = if is_twin { function.twin() } else { function.symbol.into() };
        facade::role().stubs[symbol.as_str()]
    });
    out.set(address.unwrap_or(0))?;
    notes::trace(if address.is_some() { "lookup" } else { "failed lookup" }, &name);
    status.offer(match address {
        Some(_) => FOUND,
        None if versions.is_empty() => NO_SUCH_SYMBOL,
        None => VERSION_NOT_SUFFICIENT,
    });
    Ok(())
}

fn look_up_or_fail(name: Ptr<u8>, out: Ptr<usize>, version: u32, flags: usize) -> Result {
    look_up(name, out, version, flags, Ptr::NULL)?;
    require(out.get()? != 0, Error::NOT_FOUND)
}

fn describe(error: Error, out: Ptr<usize>, is_name: bool) -> Result {
    let text = error.names().map(|[name, _]| if is_name { name } else { error.text(name) });
    out.set(text.map_or(0, |text| text.as_ptr() as usize))?;
    valid(text.is_some())
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuDriverGetVersion" => |out: Ptr<u32>| out.set(machine::driver_version()),
        "cuGetErrorName" => |code: u32, out: Ptr<usize>| describe(Error(code), out, true),
        "cuGetErrorString" => |code: u32, out: Ptr<usize>| describe(Error(code), out, false),
        "cuGetProcAddress" => look_up_or_fail,
        "cuGetProcAddress_v2" => look_up,
    }
}
