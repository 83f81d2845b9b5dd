//! Turns a program's arguments into reads and writes, by its entry in the table.

use std::path::{Path, PathBuf};

use super::effects::{Access, Part, Reach};
use super::git::Repository;
use super::options::Arguments;
use super::scripts;
use super::state::{Arg, Certainty, State};
use super::table::{Behaviour, Changes, Operands, Program};

/// Writing to these changes no file.
const SINKS: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/1", "/dev/fd/2"];

impl Part {
    pub(super) fn read(&mut self, arg: &Arg, reach: Reach, state: &State) {
        match state.locate(arg) {
            _ if matches!(arg.value(), Some("-" | "" | "/dev/stdin")) => {}
            Some(paths) => self.reads.extend(paths.iter().map(|path| Access::new(path, reach))),
            None => self.unknown_reads = true,
        }
    }

    /// Looks at names and metadata, which matters only where the text shows the place.
    pub(super) fn list(&mut self, arg: &Arg, state: &State) {
        if state.locate(arg).is_some() {
            self.read(arg, Reach::File, state);
        }
    }

    pub(super) fn write(&mut self, arg: &Arg, reach: Reach, state: &State) {
        match state.locate(arg) {
            _ if reach == Reach::File && arg.value().is_some_and(|path| SINKS.contains(&path)) => {}
            _ if arg.value() == Some("") => {}
            Some(paths) => paths.iter().for_each(|path| self.write_path(path, reach)),
            None => self.unknown_writes = true,
        }
    }

    fn write_path(&mut self, path: &Path, reach: Reach) {
        let access = Access::new(path, reach);
        // These lead somewhere else in the command's process than in ours.
        let is_per_process =
            ["/proc", "/dev/fd", "/dev/stdin"].iter().any(|folder| access.spelled.starts_with(folder));
        self.unknown_writes |= is_per_process;
        self.writes.push(if is_per_process {
            Access { path: access.spelled.clone(), ..access }
        } else {
            access
        });
    }
}

/// Records what the program does, and returns the behaviour that its options select.
pub(super) fn apply<'a>(
    program: &'a Program,
    arguments: &Arguments,
    verb: &str,
    part: &mut Part,
    state: &State,
) -> &'a Behaviour {
    let (behaviour, selector) = program.behaviour_for(arguments);
    if behaviour.destructive {
        part.destructive = Some(selector.unwrap_or(verb).to_owned());
    }
    arguments.values_of(&program.reads).for_each(|file| part.read(file, Reach::File, state));
    for file in
        arguments.values_of(&behaviour.writes).filter(|file| !(program.dash_is_stdout && file.text == "-"))
    {
        part.write(file, Reach::File, state);
    }
    part.unknown_reads |= arguments.find(&program.reads_listed).is_some();

    let given_by_option = arguments.find(&program.skip_unless).is_some();
    let skipped = if given_by_option { 0 } else { program.skip.min(arguments.operands.len()) };
    let (leading, files) = arguments.operands.split_at(skipped);
    if let Some(language) = program.language {
        let sources: Vec<&Arg> = leading.iter().chain(arguments.values_of(&program.skip_unless)).collect();
        scripts::follow(language, &sources, part, state);
    }
    // An unknown word in a leading place may stand for several, or for none.
    let unclear = leading.iter().filter(|arg| arg.certainty == Certainty::Words);
    let files: Vec<Arg> = unclear.chain(files).cloned().collect();

    let recursive = behaviour.recursive || arguments.find(&program.recurses).is_some();
    let reach = if recursive { Reach::Tree } else { Reach::File };
    match behaviour.operands {
        Operands::Text | Operands::Command | Operands::Script => {}
        Operands::None if files.is_empty() => {}
        Operands::Format if files.iter().all(|file| file.text.starts_with('+')) => {}
        Operands::Keys if files.iter().all(|key| key.value().is_some_and(|key| !key.contains('='))) => {}
        Operands::None | Operands::Format | Operands::Keys => {
            part.obscure(format!("with an operand, {verb} may change the system"))
        }
        Operands::List => files.iter().for_each(|file| part.list(file, state)),
        Operands::Read if files.is_empty() && recursive => part.read(&Arg::known("."), reach, state),
        Operands::Read => files.iter().for_each(|file| part.read(file, reach, state)),
        Operands::Write => files.iter().for_each(|file| part.write(file, reach, state)),
        Operands::Remove => files.iter().for_each(|file| part.write(file, Reach::Entry, state)),
        Operands::Create => files.iter().for_each(|folder| create_with_parents(folder, part, state)),
        Operands::InputOutput => {
            part.unknown_writes |= files.iter().any(|file| file.value().is_none());
            files.iter().take(1).for_each(|file| part.read(file, reach, state));
            files
                .iter()
                .skip(1)
                .filter(|file| file.text != "-")
                .for_each(|file| part.write(file, reach, state));
        }
        Operands::Replace | Operands::Compress | Operands::Decompress => {
            for file in &files {
                replace(file, program, behaviour, arguments, part, state);
            }
        }
        Operands::Copy | Operands::Move | Operands::Link | Operands::HardLink => {
            transfer(&files, program, behaviour, arguments, part, state);
        }
    }
    if let Some(changes) = behaviour.changes {
        record_changes(changes, verb, part, state);
    }
    behaviour
}

/// An unknown program probably reads the files it is given, so rules about those files apply to it.
pub(super) fn guess_reads(args: &[Arg], part: &mut Part, state: &State) {
    for arg in args {
        let Some(word) = arg.value() else { continue };
        let name = word.rsplit_once('=').map_or(word, |(_, value)| value).trim_start_matches('@');
        let files = state.locate(&Arg::known(name)).unwrap_or_default();
        part.reads
            .extend(files.iter().filter(|file| file.is_file()).map(|file| Access::new(file, Reach::File)));
    }
}

/// The written paths that may be, or hold, a link afterwards.
pub(super) fn relinked(part: &Part, program: &str) -> Vec<PathBuf> {
    let plain_sources =
        part.reads.iter().all(|read| read.spelled.symlink_metadata().is_ok_and(|m| m.is_file()));
    let links = program == "ln" || (matches!(program, "cp" | "mv") && !plain_sources);
    part.writes.iter().filter(|_| links).map(|write| write.path.clone()).collect()
}

fn create_with_parents(folder: &Arg, part: &mut Part, state: &State) {
    part.write(folder, Reach::File, state);
    for path in state.locate(folder).unwrap_or_default() {
        let missing = path.ancestors().skip(1).take(64).take_while(|parent| !parent.exists());
        missing.for_each(|parent| part.write_path(parent, Reach::File));
    }
}

/// A file is replaced by an edited, packed or unpacked one, perhaps with a backup beside it.
fn replace(
    file: &Arg,
    program: &Program,
    behaviour: &Behaviour,
    arguments: &Arguments,
    part: &mut Part,
    state: &State,
) {
    if file.text == "-" && behaviour.operands != Operands::Replace {
        return;
    }
    part.read(file, Reach::File, state);
    part.write(file, Reach::Entry, state);
    let Some(name) = file.value() else { return };
    let suffix = &program.suffix;
    let siblings: Vec<Option<String>> = match behaviour.operands {
        Operands::Compress => vec![Some(format!("{name}{suffix}"))],
        Operands::Decompress => vec![name.strip_suffix(suffix).map(str::to_owned)],
        _ => (arguments.values_of(&program.optional).filter(|backup| !backup.text.is_empty()))
            .map(|backup| (!backup.text.contains(['*', '/'])).then(|| format!("{name}{}", backup.text)))
            .collect(),
    };
    for sibling in siblings {
        match sibling {
            Some(sibling) => part.write(&Arg::known(sibling), Reach::Entry, state),
            None => part.unknown_writes = true,
        }
    }
}

/// `cp`, `mv` and `ln`: sources, then a destination that may be a folder.
fn transfer(
    files: &[Arg],
    program: &Program,
    behaviour: &Behaviour,
    arguments: &Arguments,
    part: &mut Part,
    state: &State,
) {
    let here = Arg::known(".");
    let (destination, sources) = match (arguments.values_of(&program.target).last(), files) {
        (Some(folder), _) => (folder, files),
        (None, [_]) if matches!(behaviour.operands, Operands::Link | Operands::HardLink) => (&here, files),
        (None, [sources @ .., last]) => (last, sources),
        (None, []) => return,
    };
    let copies = behaviour.operands == Operands::Copy;
    for source in sources {
        match behaviour.operands {
            // Moving a file takes it out from under the rules about reading it.
            Operands::Move => {
                part.read(source, Reach::Entry, state);
                part.write(source, Reach::Entry, state);
            }
            Operands::Copy => part.read(source, Reach::Tree, state),
            Operands::HardLink => {
                part.list(source, state);
                part.write(source, Reach::File, state);
            }
            _ => part.list(source, state),
        }
    }
    let Some(destinations) = state.locate(destination) else {
        part.unknown_writes = true;
        return;
    };
    let write = |part: &mut Part, target: &Path| {
        part.write_path(target, Reach::Entry);
        // Copying may also write through a link, at the target or anywhere in a folder that it merges into.
        if copies && target.is_symlink() {
            part.write_path(target, Reach::Tree);
        }
        part.unknown_writes |= copies && target.is_dir();
    };
    let may_replace_folder = arguments.find(&program.no_target).is_some();
    for destination in destinations {
        if !destination.is_dir() || may_replace_folder {
            write(part, &destination);
        }
        for source in sources.iter().filter(|_| destination.is_dir()) {
            match source.value().and_then(|source| source.trim_end_matches('/').rsplit('/').next()) {
                Some(name) if name != ".." => write(part, &destination.join(name)),
                _ => part.unknown_writes = true,
            }
        }
    }
}

fn record_changes(changes: Changes, verb: &str, part: &mut Part, state: &State) {
    let directories = match (changes, &state.directories) {
        (Changes::Anything, _) => return part.obscure(format!("what {verb} does is not known")),
        (Changes::Files, _) | (_, None) => return part.unknown_writes = true,
        (_, Some(directories)) => directories,
    };
    for directory in directories {
        let repository = Repository::around(directory);
        part.write_path(&repository.git_dir, Reach::Repository);
        match changes {
            Changes::WorkTree => part.write_path(&repository.work_tree, Reach::Repository),
            Changes::GitConfig => part.write_path(&repository.git_dir.join("config"), Reach::File),
            _ => {}
        }
    }
}
