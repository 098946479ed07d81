# Completes sparkplug and plugin-probe. The program knows the answers.

function __sparkplug_complete
    set -l before (commandline -opc)
    set -l word (commandline -ct)
    set -l program (string replace -r '^~/' "$HOME/" -- $before[1])
    set -e before[1]
    if string match -q '*plugin-probe' -- $program
        set program (string replace -r 'plugin-probe$' sparkplug -- $program)
        set -p before probe
    end
    for line in (command $program __complete $before "$word" 2>/dev/null)
        set -l fields (string split \t -- $line)
        if test "$fields[1]" = :files
            set -l path (string sub -s (math (string length -- "$fields[2]") + 1) -- "$word")
            printf '%s\n' "$fields[2]"(__fish_complete_path "$path")
        else
            printf '%s\n' $line
        end
    end
end

# Each command's name loads a copy of this file.
for name in sparkplug plugin-probe
    complete -c $name -e
    complete -c $name -f -a '(__sparkplug_complete)'
end
