//! The trees of modules that the program has shown us: each module's name, and its weights.
//!
//! A tree is known by a weak reference to its root. A census walks it as `named_modules()` does,
//! and labels every parameter, buffer and gradient anew. Nothing tells when a program replaces one
//! of those, so the census is repeated at outermost calls, as often as an allowance pays for it.

use super::labels::{Owner, holders_of_data, label_block, label_gradient_of};
use super::names::Names;
use super::optimizers;
use crate::raw::cpython::{Class, Gil, GilCell, Object, WeakReference};
use crate::raw::torch::Tensor;
use crate::recorder::lane::Lane;
use memhook_format::record::Role;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

/// Censuses are rationed by a running balance. A census is charged this much for each module that
/// it visits, and each call of a module earns 1. So in the long run a model has one census in this
/// many passes.
const COST_PER_MODULE: u64 = 16;
/// After a change to the model, this many passes get a census on credit, unless the debt has
/// reached its limit.
const EAGER_PASSES: u32 = 8;
const MAX_DEBT: u64 = 20_000 * COST_PER_MODULE;
/// What the balance earns for each new or moved parameter, and for each operator while a model is
/// being built.
const CHANGE_PAYS: u64 = 8 * COST_PER_MODULE;

struct Root {
    reference: WeakReference,
    /// The number of its last census.
    census: u64,
    module_count: u64,
    has_changed: bool,
}

#[derive(Clone, Copy)]
struct Member {
    /// Another module may have taken this one's address since the census.
    class: usize,
    name: u32,
    root: usize,
    census: u64,
}

/// Modules are known by their addresses.
#[derive(Default)]
struct Forest {
    /// A forked child's log has none of its parent's names.
    recorder_id: u64,
    roots: Map<usize, Root>,
    changed_roots: Vec<usize>,
    members: Map<usize, Member>,
    names: Names,
    census_count: u64,
    debt: u64,
    paid_since_census: u64,
    /// What all trees cost at their last census together.
    price_of_all: u64,
    passes_since_change: u32,
    tidies_at_count: usize,
    has_optimizer: bool,
}

pub struct Trees<'a> {
    forest: &'a mut Forest,
    gil: &'a Gil,
    lane: &'a mut Lane,
}

#[inline(always)]
pub fn with_trees<T>(gil: &Gil, lane: &mut Lane, work: impl FnOnce(&mut Trees) -> T) -> Option<T> {
    static FOREST: GilCell<Forest> = GilCell::new();
    FOREST.with(gil, |forest| {
        if forest.recorder_id != lane.recorder.id() {
            *forest = Forest { recorder_id: lane.recorder.id(), ..Forest::default() };
        }
        work(&mut Trees { forest, gil, lane })
    })
}

#[inline(always)]
pub fn is_module(object: Object) -> bool {
    static MODULE_CLASS: AtomicUsize = AtomicUsize::new(0);
    let is_it =
        |class: &Class| class.name() == b"Module" && class.attribute("_call_impl").is_some();
    match MODULE_CLASS.load(Relaxed) {
        0 => {
            let found = object.class().lineage().find(is_it);
            found.inspect(|class| MODULE_CLASS.store(class.id(), Relaxed)).is_some()
        }
        known => object.class().lineage().any(|class| class.id() == known),
    }
}

impl Trees<'_> {
    #[inline(always)]
    fn member(&self, module: Object) -> Option<Member> {
        let member = *self.forest.members.get(&module.id())?;
        let root = self.forest.roots.get(&member.root)?;
        let is_current = (member.class, member.census) == (module.class().id(), root.census);
        (is_current && root.reference.get(self.gil).is_some()).then_some(member)
    }

    pub fn name(&self, module: Object) -> Option<u32> {
        self.member(module).map(|member| member.name)
    }

    fn pay(&mut self, amount: u64) {
        self.forest.debt = self.forest.debt.saturating_sub(amount);
        self.forest.paid_since_census += amount;
    }

    /// The name of a module that is being called.
    #[inline(always)]
    pub fn name_call(&mut self, module: Object, is_outermost: bool) -> Option<u32> {
        self.pay(1);
        if is_outermost {
            self.before_pass(module);
        }
        self.name(module)
    }

    fn before_pass(&mut self, module: Object) {
        let Forest { debt, paid_since_census, price_of_all, passes_since_change, .. } =
            *self.forest;
        self.forest.passes_since_change = passes_since_change.saturating_add(1);
        if debt < MAX_DEBT
            && (passes_since_change < EAGER_PASSES || paid_since_census >= price_of_all)
        {
            self.forest.changed_roots.clear();
            let roots: Vec<_> = self.forest.roots.keys().copied().collect();
            roots.into_iter().for_each(|root| self.take_census(root));
            if !self.forest.has_optimizer {
                self.forest.has_optimizer = optimizers::note_if_any_is_made(self.gil, self.lane);
                // Looking takes about as long as a census of so many modules.
                self.forest.debt += 32 * COST_PER_MODULE;
            }
            (self.forest.price_of_all, self.forest.paid_since_census) =
                (self.forest.debt - debt, 0);
        }
        if self.member(module).is_none() {
            self.plant(module);
            // A program may make a new loss module in each step. That is no change to the model.
            if self.forest.roots.get(&module.id()).is_some_and(|root| root.module_count > 1) {
                self.forest.passes_since_change = 0;
            }
        }
    }

    /// Something in this module's tree is new.
    pub fn note_change(&mut self, module: Object) {
        self.pay(CHANGE_PAYS);
        self.forest.passes_since_change = 0;
        let address = self.member(module).map(|member| member.root).or_else(|| self.plant(module));
        if let Some(root) = address.and_then(|address| self.forest.roots.get_mut(&address))
            && !std::mem::replace(&mut root.has_changed, true)
        {
            self.forest.changed_roots.extend(address);
        }
    }

    /// Takes the census of the trees that have changed, and tells whether that is all. While they
    /// are still being built it waits until each is paid for, so that all take linear time.
    pub fn follow_changes(&mut self, is_building: bool) -> bool {
        self.pay(CHANGE_PAYS);
        let Forest { roots, changed_roots, paid_since_census, debt, .. } = &mut *self.forest;
        let mut counts =
            changed_roots.iter().filter_map(|it| roots.get(it)).map(|it| it.module_count);
        let is_paid = |count| count * COST_PER_MODULE <= *paid_since_census;
        if *debt >= MAX_DEBT || (is_building && !counts.next_back().is_some_and(is_paid)) {
            return changed_roots.is_empty();
        }
        *paid_since_census = 0;
        let changed = std::mem::take(changed_roots);
        changed.iter().for_each(|&root| self.take_census(root));
        if let Some(&last) = changed.last().filter(|_| is_building)
            && let Some(root) = self.forest.roots.get_mut(&last)
        {
            root.has_changed = true;
            self.forest.changed_roots.push(last);
        }
        self.forest.changed_roots.is_empty()
    }

    /// Makes a module the root of a tree, and gives its address.
    fn plant(&mut self, module: Object) -> Option<usize> {
        self.forest.roots.try_reserve(1).ok()?;
        let reference = WeakReference::to(module)?;
        self.uproot(module.id());
        let root = Root { reference, census: 0, module_count: 0, has_changed: false };
        self.forest.roots.insert(module.id(), root);
        self.take_census(module.id());
        self.tidy();
        Some(module.id())
    }

    fn uproot(&mut self, address: usize) {
        if let Some(root) = self.forest.roots.remove(&address) {
            root.reference.release(self.gil);
        }
    }

    /// Forgets the modules that have gone, each time that the tables have doubled.
    fn tidy(&mut self) {
        let Forest { roots, members, tidies_at_count, changed_roots, .. } = &mut *self.forest;
        if members.len() + roots.len() >= *tidies_at_count {
            let dead = roots.extract_if(|_, root| root.reference.get(self.gil).is_none());
            dead.for_each(|(_, root)| root.reference.release(self.gil));
            members
                .retain(|_, it| roots.get(&it.root).is_some_and(|root| root.census == it.census));
            changed_roots.retain(|address| roots.contains_key(address));
            *tidies_at_count = 2 * (members.len() + roots.len()) + 64;
        }
    }

    fn take_census(&mut self, address: usize) {
        let gil = self.gil;
        let Some(root) = self.forest.roots.get_mut(&address) else { return };
        let Some(module) = root.reference.get(gil) else { return self.uproot(address) };
        self.forest.census_count += 1;
        (root.census, root.has_changed) = (self.forest.census_count, false);
        let mut census = Census { root: address, number: root.census, ..Census::default() };
        let name = self.forest.names.number(self.lane, 0, module.class().name());
        census.waiting.push((module, name));
        // If memory runs out, the rest of the tree waits for the next census.
        while let Some((module, name)) = census.waiting.pop()
            && self.visit(&mut census, module, name).is_some()
        {}
        for (&block, &name) in &census.blocks {
            label_block(self.lane, block, Role::Weights, Owner::Module(name));
        }
        census.weights.into_values().for_each(|weight| label_gradient_of(self.lane, weight));
        self.forest.debt += COST_PER_MODULE * census.module_count;
        if let Some(root) = self.forest.roots.get_mut(&address) {
            root.module_count = census.module_count;
        }
    }

    fn visit<'g>(&mut self, census: &mut Census<'g>, module: Object<'g>, name: u32) -> Option<()> {
        // A model that has been wrapped takes the wrapper's names. Any other module keeps its first.
        if module.id() != census.root {
            self.uproot(module.id());
        }
        if self.member(module).is_some() {
            return Some(());
        }
        let Forest { members, names, .. } = &mut *self.forest;
        members.try_reserve(1).ok()?;
        let (class, root) = (module.class().id(), census.root);
        members.insert(module.id(), Member { class, name, root, census: census.number });
        census.module_count += 1;
        let first_child = census.waiting.len();
        for (key, registered) in module.attributes().into_iter().flat_map(Object::items) {
            match key.text().as_deref() {
                Some(b"_parameters" | b"_buffers") => {
                    let mut weights = registered.items().flat_map(|item| holders_of_data(item.1));
                    weights.try_for_each(|weight| census.add_weight(weight, name, names))?;
                }
                Some(b"_modules") => {
                    for (key, child) in registered.items().filter(|item| is_module(item.1)) {
                        census.waiting.try_reserve(1).ok()?;
                        let part = key.text().unwrap_or_default();
                        census.waiting.push((child, names.number(self.lane, name, &part)));
                    }
                }
                _ => {}
            }
        }
        census.waiting[first_child..].reverse();
        Some(())
    }
}

#[derive(Default)]
struct Census<'g> {
    root: usize,
    number: u64,
    module_count: u64,
    /// With their names. The next one is last.
    waiting: Vec<(Object<'g>, u32)>,
    weights: Map<usize, Tensor<'g>>,
    /// The module of each block, by its address.
    blocks: Map<usize, u32>,
}

impl<'g> Census<'g> {
    /// A tied weight belongs to its first module. A block that several weights share, as a flat
    /// buffer, belongs to the module around them all.
    fn add_weight(&mut self, weight: Tensor<'g>, name: u32, names: &Names) -> Option<()> {
        self.weights.try_reserve(1).and(self.blocks.try_reserve(1)).ok()?;
        if let Some(block) = weight.block_address()
            && self.weights.insert(weight.id(), weight).is_none()
        {
            let owner = self.blocks.entry(block).or_insert(name);
            *owner = names.around(*owner, name);
        }
        Some(())
    }
}
