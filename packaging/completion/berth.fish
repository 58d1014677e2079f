# Completion for berth, which names the candidates itself.

function __berth_candidates
    set -l words (commandline -opc)
    set -l begun (commandline -ct)
    set -l flag ''
    if string match -q -- '--*=*' $begun
        set -l halves (string split -m 1 = -- $begun)
        set -a words $halves[1]
        set flag $halves[1]=
        set begun $halves[2]
    end
    set -l found (berth --complete $words[2..-1] "$begun" 2>/dev/null)
    switch "$found[1]"
        case '<file>'
            string join \n -- $flag(__fish_complete_path "$begun")
        case '<command>'
            __fish_complete_command
        case '*'
            string join \n -- $flag$found
    end
end

complete -c berth -f -a '(__berth_candidates)'
