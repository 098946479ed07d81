#compdef sparkplug plugin-probe
# Completes sparkplug and plugin-probe. The program knows the answers.

local program=${${(Q)words[1]}/#\~\//$HOME/} word help
local -a before=("${(@Q)words[2,CURRENT-1]}") whole keys
if [[ $program == *plugin-probe ]]; then
    program=${program%plugin-probe}sparkplug
    before=(probe "${before[@]}")
fi
"$program" __complete "${before[@]}" "${(Q)PREFIX}" 2>/dev/null |
    while IFS=$'\t' read -r word help; do
        case $word in
        :files)
            compset -p ${#help}
            _files
            return
            ;;
        *=) keys+=("${word//:/\\:}${help:+:$help}") ;;
        *) whole+=("${word//:/\\:}${help:+:$help}") ;;
        esac
    done
_describe argument whole -- keys -S ''
