# shellcheck shell=sh
# The functions that the steps and the layouts in differential.rs call.

# Fixed dates give both sides the same commit IDs.
export GIT_AUTHOR_DATE='2020-01-01T00:00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00:00Z'
export GIT_ALLOW_PROTOCOL=file GIT_EDITOR=true LC_ALL=C
i=0

change() {
    mkdir -p "$(dirname "$1")" && echo "line $i" >>"$1"
}

commit() {
    echo "$i $(git rev-parse -q --verify HEAD)" >"file$i" && git add "file$i" && git commit -qm "step $i" "file$i"
}

hooks() {
    git rev-parse --git-path hooks
}

# Somebody else pushes a commit to main.
elsewhere() (
    export GIT_DIR=~/remotes/main.git GIT_INDEX_FILE=/tmp/index
    git read-tree main
    git update-index --add --cacheinfo "100644,$(echo "$i" | git hash-object -w --stdin),src/theirs$i"
    git update-ref refs/heads/main "$(git commit-tree -p main -m "theirs $i" "$(git write-tree)")"
)

refs_and_index() {
    git rev-parse --symbolic-full-name HEAD
    git for-each-ref --format='%(objectname) %(refname)'
    git ls-files --stage -t
    git -C ~/remotes/main.git for-each-ref --format='remote %(objectname) %(refname)'
}

# Lists each file with its mode and checksum. The arguments are tests of `find` for what is left out.
files() {
    find . \( -name .git "$@" \) -prune -o -type f -printf '%m ' -exec cksum {} \; | sort -k4
}

# A repository with two branches, a remote, and what husky and pre-commit need.
make_repository() {
    git config --global user.name Tester
    git config --global user.email tester@example.com
    git config --global init.defaultBranch main
    git init -q --bare ~/remotes/main.git
    git init -q /tmp/library
    (cd /tmp/library && commit && git clone -q --bare . ~/remotes/library.git)

    git init -q
    for file in src/a0 src/a1 src/a2 docs/d0 docs/d1 docs/d2 apps/web/index.js; do change $file; done
    mkdir -p tools/hooks .husky
    # shellcheck disable=SC2016
    printf '#!/bin/sh\necho tracked hook >> "$1"\n' | tee tools/hooks/commit-msg >.husky/commit-msg
    chmod +x tools/hooks/commit-msg
    echo 'repos: [{repo: local, hooks: [{id: a, name: a, entry: a, language: fail, files: forbidden}]}]' \
        >.pre-commit-config.yaml
    echo /trees >.gitignore
    echo PORT=1 >.env.example
    git add -A
    git commit -qm first
    git remote add origin ~/remotes/main.git
}

publish() {
    git switch -qc topic
    i=topic commit
    git switch -q main
    git push -qu origin main topic
    git branch -qD topic
}
