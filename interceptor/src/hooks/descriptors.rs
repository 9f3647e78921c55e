//! The calls that can close or replace the log's descriptor. They wait while we write through it, or
//! our bytes could land in a file that the program has just put under that number.

use super::next::{Next, next_functions};
use crate::raw::call::{Call, Outcome, intercept};
use crate::raw::file::{self, Fd};
use crate::raw::{process, signals};
use crate::recorder::current;

next_functions! {
    CLOSE = c"close",
    CLOSE_RANGE = c"close_range",
    CLOSE_FROM = c"closefrom",
    DUP2 = c"dup2",
    DUP3 = c"dup3",
}

intercept!("close", close);
intercept!("close_range", close_range);
intercept!("closefrom", close_from);
intercept!("dup2", dup2);
intercept!("dup3", dup3);

/// `concerns` is given the number of the log's descriptor, and tells whether this call could close
/// it. If not, the hook jumps straight to the real function.
fn forward(call: Call, next: &Next, concerns: impl FnOnce(i32) -> bool) -> Outcome {
    let Some(real) = next.find() else {
        process::set_errno(libc::ENOSYS);
        return Outcome::returning(usize::MAX);
    };
    // A vfork child has descriptors of its own.
    let must_wait = current::latest().is_some_and(|recorder| {
        concerns(recorder.descriptor_number()) && recorder.is_this_process()
    });
    if !must_wait {
        // SAFETY: the real function of this hook's name.
        return unsafe { Outcome::passing_on_to(real) };
    }
    let _blocked = signals::Blocked::new();
    // SAFETY: the same.
    Outcome::returning(file::change_numbers(|| unsafe { call.forward(real, 0) }))
}

extern "C-unwind" fn close(call: Call) -> Outcome {
    forward(call, &CLOSE, |ours| ours == call.argument(0) as i32)
}

// The others always wait, as a log that is being opened again may take any free number.

extern "C-unwind" fn close_range(call: Call) -> Outcome {
    forward(call, &CLOSE_RANGE, |_| true)
}

extern "C-unwind" fn close_from(call: Call) -> Outcome {
    if CLOSE_FROM.find().is_some() {
        return forward(call, &CLOSE_FROM, |_| true);
    }
    // Before glibc 2.34 only a weak reference leads here, and its caller counts on the work.
    let end = process::soft_limit(libc::RLIMIT_NOFILE).min(1 << 20) as i32;
    (call.argument(0) as i32..end).for_each(|number| Fd(number).close());
    Outcome::returning(0)
}

extern "C-unwind" fn dup2(call: Call) -> Outcome {
    forward(call, &DUP2, |_| true)
}

extern "C-unwind" fn dup3(call: Call) -> Outcome {
    forward(call, &DUP3, |_| true)
}
