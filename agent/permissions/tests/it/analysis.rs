//! Model-labelled cases for the analysis. Nothing here is run.

use inboard_permissions::Effect;

use crate::support::World;

fn assert_effect(effect: Effect, commands: &str) {
    let world = World::new();
    let commands =
        commands.lines().map(|line| line.trim().replace('␤', "\n")).filter(|line| !line.is_empty());
    let wrong: Vec<_> = (commands.map(|command| (world.analyze(&command), command)))
        .filter(|(analysis, _)| analysis.effect() != effect)
        .map(|(analysis, command)| format!("{command}: {:?} {:?}", analysis.effect(), analysis.describe()))
        .collect();
    assert!(wrong.is_empty(), "not {effect:?}:\n{}", wrong.join("\n"));
}

#[test]
fn everyday_commands_are_read_only() {
    assert_effect(
        Effect::ReadOnly,
        r#"
        df -hT / 2>&1; df -i; lsblk -o NAME,SIZE,FSTYPE; free -h; uptime; uname -a; lscpu | head
        nvidia-smi; nvidia-smi --query-gpu=name,memory.used --format=csv,noheader; nvidia-smi topo -m
        ps aux --sort=-%mem | head -5; top -bn1 | head; ip -br addr; ip route show; ss -tlnp; mount | grep ext4
        du -sh ./* 2>/dev/null | sort -rh | head; du -sh * | sort -h; du -xh --max-depth=1 / | sort -rh
        journalctl -u ssh -n 50 --no-pager; dmesg -T | tail; date +%F; date -d yesterday; hostname -I
        git log --oneline --graph -20; git status -sb; git diff HEAD~1 -- sub; git show HEAD:a.txt; git blame -L 1,2 a.txt
        git branch -a; git branch --list 'f*'; git remote -v; git config user.name; git reflog -5; git worktree list
        rg -n 'fn \w+' -g '*.rs' sub; rg --files; jq -r '.a[] | .b' a.txt; grep -rn --include='*.txt' pear .
        sed -n '1,20p' a.txt; awk -F: '$3 > 100 { print $1 }' /etc/passwd; tar tzf x.tgz; unzip -l x.zip
        sysctl vm.swappiness; pip list | grep torch
        python3 --version; cargo --version; /usr/bin/ls; env | sort; LC_ALL=C sort a.txt; TZ=UTC date
        for f in *.txt; do echo "== $f"; sed -n 1p "$f"; done
        for i in $(seq 3); do echo "$i"; done; for ((i = 0; i < 3; i++)); do echo $((i * 2)); done
        n=0; while read -r line; do n=$((n + 1)); done < a.txt; [[ $n -gt 1 && -f a.txt ]] && echo "${n}"
        diff <(sort a.txt) <(sort b.txt); find ~ -maxdepth 2 -name '*.md' -exec grep -l x {} +
        files=(a b); echo "${files[@]}" "${#files[@]}" "${HOME%/*}"; which cargo || echo missing
        ( (echo a) ); (( (1 + 2) > 2 )) && echo yes; f() { ls; }; f; echo '{"a":{"b":[1,2]}}' | jq .
        "#,
    );
}

#[test]
fn hidden_code_is_opaque() {
    assert_effect(
        Effect::Opaque,
        r#"
        ( (reboot) )
        ((reboot) )
        x='a[$(touch p)]'; echo $((x))
        read x < a.txt; [[ $x -eq 1 ]]
        echo 'a[$(touch p)]'; echo $((_))
        x='$(touch p)'; echo "${x@P}"
        x='a[$(touch p)]'; echo ${!x}
        printf -v 'a[$(touch p)]' x
        test -v 'a[$(touch p)]'
        read 'a[$(touch p)]' < a.txt
        declare -i n
        echo "${x:-'$(./run)'}"
        echo ${x:-<(./run)}
        echo "${ ./run; }"
        echo `echo \`./run\``
        echo hi >&'$(./run)'
        echo \$'a\' ; ./run #'
        cat <<EOF␤$\␤(./run)␤EOF
        cat <<EOF␤E\␤OF␤./run␤EOF
        cat <<EOF $(./run)␤EOF
        cat <<EOF > ${v}␤EOF
        cat <<$(ls)␤$(ls)␤./run␤ls
        PATH=. ls
        export LD_PRELOAD=./x.so; ls
        for PATH in .; do ls; done
        env GIT_EXTERNAL_DIFF=./run git diff
        git -c core.pager=./run log
        git grep -O./run x
        rg --pre ./run x
        sort --compress-prog=./run a.txt
        sort --outp=b.txt a.txt
        sort $(cat b.txt)
        sed "$script" a.txt
        find . $(cat b.txt)
        cat b.txt | xargs sed -n p
        tar -tf x.tar --to-command=./run
        ./ls
        ls() { ./run; }; ls
        false && rm() { :; }; rm a.txt
        command_not_found_handle() { :; }
        trap ./run EXIT
        shopt -s dotglob
        date 010100002030
        hostname other
        sysctl vm.swappiness=1
        pip install x
        nvidia-smi -pl 100
        ip link set lo down
        journalctl --vacuum-size=1K
        sudo ls
        cat < /dev/tcp/example.invalid/80
        echo "unclosed
        "#,
    );
}

#[test]
fn writes_are_placed_exactly() {
    let world = World::new();
    let cases: &[(&str, &[&str])] = &[
        ("echo hi >&notes.txt", &["notes.txt"]),
        ("echo hi > link.txt", &["sub/c.txt"]),
        ("rm link.txt", &["link.txt"]),
        ("cd down && touch ../x", &["sub/x"]),
        ("cd down && cd .. && touch x", &["x"]),
        ("cd missing; touch x", &["missing/x", "x"]),
        ("mkdir -p p/q && cd p/q && touch x", &["p", "p/q", "p/q/x"]),
        ("cd sub & touch x", &["x"]),
        ("timeout 1 cd sub; touch x", &["x"]),
        ("f='p q'; touch $f \"$f\"", &["p", "p q", "q"]),
        ("touch {1..2}{a,b}", &["1a", "1b", "2a", "2b"]),
        ("touch [ab].txt '*.txt'", &["*.txt", "a.txt", "b.txt"]),
        ("cp a.txt b.txt sub/", &["sub/a.txt", "sub/b.txt"]),
        ("sed -n 'w out' a.txt", &["out"]),
        ("cp -r down link.txt", &["link.txt", "sub/c.txt"]),
        ("uniq a.txt out", &["out"]),
        ("chmod +x a.txt", &["a.txt"]),
    ];
    for (command, expected) in cases {
        let analysis = world.analyze(command);
        let writes: Vec<_> = analysis
            .writes()
            .iter()
            .map(|path| path.strip_prefix(&world.work).unwrap().to_str().unwrap())
            .collect();
        let mut expected = expected.to_vec();
        expected.sort_by_key(|path| std::path::Path::new(*path));
        assert_eq!((writes, analysis.has_unknown_writes()), (expected, false), "{command}");
    }
}

#[test]
fn targets_that_depend_on_the_run_are_unknown() {
    let world = World::new();
    let commands = [
        "ln -s ../outside/file new; echo hi > new",
        "mv exit moved; echo hi > moved/file",
        "touch c.txt; gzip *.txt",
        "while read x; do cd sub; done < a.txt; touch x",
        "f=a; for i in 1; do f=b; break; f=a; done; touch $f",
        "cd \"$(cat b.txt)\"; touch x",
        "echo hi > /dev/fd/3",
        "touch {01..03}",
    ];
    for command in commands {
        assert!(world.analyze(command).has_unknown_writes(), "{command}");
    }
}

#[test]
fn input_past_the_limits_is_opaque_at_once() {
    let world = World::new();
    let nested =
        |open: &str, close: &str, depth| format!("{}echo{}", open.repeat(depth), close.repeat(depth));
    let commands = [
        nested("( ", " )", 5000),
        nested("{ ", "; }", 5000),
        nested("case a in a) ", "\nesac", 40),
        nested("echo \"$(", ")\"", 1500),
        nested("echo ${a[", "]}", 30),
        nested("a[", "", 60),
        nested("{a,", "", 60),
        nested("timeout 1 ", "", 2000),
        format!("[[ {} a ]]; ./run", "! ".repeat(15_000)),
        "f() { f | f; }; f".into(),
        format!("{}ls{}", "for i in {1..60}; do ".repeat(8), "; done".repeat(8)),
        "echo 99999999999>x".into(),
        "cat ~99999999999999999999999".into(),
        "echo $(cat <<  ".into(),
        "cat <<a$(  x".into(),
        "echo a".repeat(30_000),
    ];
    for command in commands {
        let analysis = world.analyze(&command);
        let shown: String = command.chars().take(40).collect();
        assert_eq!(analysis.effect(), Effect::Opaque, "{shown}");
        assert!(!analysis.describe().concat().contains("did not finish"), "{shown}");
    }
}

#[test]
fn a_long_here_document_is_within_the_limits() {
    let body = "fn main() { let a = [[(1, \"it's\")]]; ((( {{{ \n".repeat(2000);
    for delimiter in ["'EOF'", "EOF"] {
        let analysis = World::new().analyze(&format!("cat > main.rs <<{delimiter}\n{body}EOF"));
        assert_eq!(analysis.effect(), Effect::Writes, "{:?}", analysis.describe());
    }
}
