//! The `exec` family. The C library's members call each other directly, so each needs a hook.

use super::next::{Next, next_functions};
use super::process::set_ending;
use crate::raw::call::{Call, Outcome, intercept};
use memhook_format::header::Ending;

next_functions! {
    EXECVE = c"execve",
    EXECVEAT = c"execveat",
    FEXECVE = c"fexecve",
    EXECV = c"execv",
    EXECVP = c"execvp",
    EXECVPE = c"execvpe",
    EXECL = c"execl",
    EXECLP = c"execlp",
    EXECLE = c"execle",
}

/// The list is gathered on the stack: in a vfork child, our heap is the parent's.
const MAX_LISTED_ARGUMENTS: usize = 64;

/// # Safety
/// `next` must accept `arguments`.
unsafe fn exec(next: &Next, arguments: [usize; 5]) -> Outcome {
    if next.find().is_none() {
        crate::raw::process::set_errno(libc::ENOSYS);
        return Outcome::returning(usize::MAX);
    }
    set_ending(Ending::Exec);
    // SAFETY: the caller's promise.
    let failure = unsafe { next.call(arguments) };
    set_ending(Ending::Unknown);
    Outcome::returning(failure)
}

fn exec_vector(call: Call, next: &Next) -> Outcome {
    // SAFETY: the arguments of the hook of the same name.
    unsafe { exec(next, std::array::from_fn(|index| call.argument(index))) }
}

/// Calls the vector form in place of the listing one, so as to see a failure.
fn exec_list(call: Call, listing: &Next, vector: &Next, has_environment: bool) -> Outcome {
    let mut list = [0; MAX_LISTED_ARGUMENTS];
    // SAFETY: the list ends in null, and for `execle` the environment follows that.
    unsafe {
        for index in 0..list.len() {
            list[index] = call.variadic_argument(1 + index);
            if list[index] == 0 {
                let environment =
                    if has_environment { call.variadic_argument(2 + index) } else { 0 };
                return exec(vector, [call.argument(0), list.as_ptr() as usize, environment, 0, 0]);
            }
        }
        set_ending(Ending::Exec);
        Outcome::passing_on_to(listing.find().unwrap_or(0))
    }
}

macro_rules! exec_hooks {
    ($($symbol:literal => $function:ident($($argument:expr),*),)*) => {$(
        const _: () = {
            extern "C-unwind" fn handler(call: Call) -> Outcome {
                $function(call, $($argument),*)
            }
            intercept!($symbol, handler);
        };
    )*};
}

exec_hooks! {
    "execve" => exec_vector(&EXECVE),
    "execveat" => exec_vector(&EXECVEAT),
    "fexecve" => exec_vector(&FEXECVE),
    "execv" => exec_vector(&EXECV),
    "execvp" => exec_vector(&EXECVP),
    "execvpe" => exec_vector(&EXECVPE),
    "execl" => exec_list(&EXECL, &EXECV, false),
    "execlp" => exec_list(&EXECLP, &EXECVP, false),
    "execle" => exec_list(&EXECLE, &EXECVE, true),
}
