//! `find`, whose arguments are a language of their own.

use super::effects::{Part, Reach};
use super::invoke::{Inner, mark_placeholder};
use super::state::{Arg, Certainty, State};
use super::table;

pub(super) fn follow(args: &[Arg], part: &mut Part, state: &State) -> Vec<Inner> {
    let tests = table::builtin("find");
    let is_expression = |arg: &&Arg| arg.text.starts_with(['-', '(', '!']);
    let mut args = args.iter().skip_while(|arg| matches!(arg.value(), Some("-H" | "-L" | "-P"))).peekable();
    let mut starts: Vec<Arg> =
        std::iter::from_fn(|| args.next_if(|arg| !is_expression(arg))).cloned().collect();
    if starts.is_empty() {
        starts.push(Arg::known("."));
    }
    let mut unclear = starts.iter().any(Arg::may_hide_option);
    starts.iter().for_each(|start| part.list(start, state));

    let mut inner = Vec::new();
    while let Some(arg) = args.next() {
        match arg.value() {
            None => unclear = true,
            Some("-delete") => {
                starts.iter().for_each(|start| part.write(start, Reach::Tree, state));
                // With -L it deletes through links, and -files0-from names other starts.
                part.unknown_writes |=
                    part.words.iter().any(|word| ["-L", "-follow", "-files0-from"].contains(&&**word));
                part.destructive = Some(arg.text.clone());
            }
            Some(action @ ("-exec" | "-ok" | "-execdir" | "-okdir")) => {
                let mut command: Vec<Arg> = Vec::new();
                for arg in args.by_ref() {
                    if arg.text == ";"
                        || (arg.text == "+" && command.last().is_some_and(|last| last.text == "{}"))
                    {
                        break;
                    }
                    // An unknown word could be the `;` that ends the command.
                    unclear |= arg.may_hide_option();
                    command.push(arg.clone());
                }
                mark_placeholder(&mut command, "{}", false);
                let mut state = state.clone();
                if action.ends_with("dir") {
                    state.directories = None;
                }
                inner.push(Inner::Command(command, state));
            }
            Some(action) if tests.behaviour.writes.contains(action) => {
                args.next().into_iter().for_each(|file| part.write(file, Reach::File, state));
                args.next_if(|_| action == "-fprintf");
            }
            Some(test) if tests.values.contains(test) => {
                unclear |= args.next().is_some_and(|value| value.certainty == Certainty::Words);
            }
            Some(_) => {}
        }
    }
    if unclear {
        part.obscure("an argument known only at run time could be an action");
    }
    inner
}
