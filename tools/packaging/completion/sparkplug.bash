# shellcheck shell=bash
# Completes sparkplug and plugin-probe under bash-completion. The program knows the answers.

_sparkplug() {
    local cur words cword line program=${1/#\~\//$HOME/}
    _get_comp_words_by_ref -n =: cur words cword
    local before=("${words[@]:1:cword-1}")
    if [[ $program == *plugin-probe ]]; then
        program=${program%plugin-probe}sparkplug
        before=(probe "${before[@]}")
    fi
    # Readline replaces only $2, which is what follows the word's last = or :.
    local kept=${cur%"$2"}
    COMPREPLY=()
    while IFS=$'\t' read -r line _; do
        if [[ $line == :files ]]; then
            compopt -o default
        else
            COMPREPLY+=("${line#"$kept"}")
        fi
    done < <("$program" __complete "${before[@]}" "$cur" 2>/dev/null)
    if [[ ${COMPREPLY[0]-} == *= ]]; then
        compopt -o nospace
    fi
}

complete -F _sparkplug sparkplug plugin-probe
